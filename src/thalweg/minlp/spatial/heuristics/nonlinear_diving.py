"""Diving on the nonlinear rows by sequential LP, for problems whose LP relaxation is far from feasible."""

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, INTEGRALITY_TOLERANCE
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.support.types import Floats, Ints

_SLACK_TOLERANCE = 1e-4
_SLACK_GROWTH = 1.05


class NonlinearDiving:
    """Fixes integers in batches while the continuous relaxation of `sub_nlp` stays locally feasible.

    A batch that fails is reduced. An integer that fails in both directions ends the dive, and later dives fix
    it first.
    """

    def __init__(self, sub_nlp: SubNlpHeuristic) -> None:
        self._sub_nlp = sub_nlp
        self._priorities = np.zeros(sub_nlp.context.presolved.original_tape.variable_count)
        self._last_point: Floats | None = None

    def run(self) -> Floats | None:
        """Dive from the last dive's end or the LP solution. Return an integral point, or None."""
        sub_nlp, parameters, rng = self._sub_nlp, PARAMETERS.heuristics, self._sub_nlp.context.rng
        integers, fixed = sub_nlp.integer_columns, np.empty(0, np.int64)
        start = sub_nlp.context.relaxation.workspace.node.x if self._last_point is None else self._last_point
        x, slack = self._solve_with_fixings(start, start, fixed, parameters.max_sequential_lp_steps)
        batch_fraction, self._last_point = parameters.nonlinear_dive_batch_fraction, None
        for _ in range(parameters.max_nonlinear_dive_depth if slack < INF else 0):
            fractional = integers[abs(x[integers] - np.rint(x[integers])) > INTEGRALITY_TOLERANCE]
            if not len(fractional):
                return x
            targets, confidences = sub_nlp.rounding.round_point(x)
            keys = self._priorities + confidences + parameters.dive_noise * rng.random(len(x))
            fractional = fractional[np.argsort(-keys[fractional])]
            size = 1 if self._priorities[fractional[0]] else max(1, int(batch_fraction * len(fractional)))
            columns, max_slack = np.append(fixed, fractional[:size]), _SLACK_GROWTH * slack + _SLACK_TOLERANCE
            steps = parameters.nonlinear_dive_steps
            point, new_slack = self._solve_with_fixings(x, targets, columns, steps)
            if new_slack > max_slack and size == 1:
                targets[columns[-1]] += np.sign(x[columns[-1]] - targets[columns[-1]])
                point, new_slack = self._solve_with_fixings(x, targets, columns, steps)
            if new_slack <= max_slack:
                x, slack, fixed, batch_fraction = point, new_slack, columns, min(1.0, 1.5 * batch_fraction)
            elif size == 1:
                self._priorities[columns[-1]], self._last_point = self._priorities.max() + 2.0, x
                break
            else:
                batch_fraction = 0.4 * size / len(fractional)
        return None

    def _solve_with_fixings(
        self, start: Floats, targets: Floats, columns: Ints, max_steps: int
    ) -> tuple[Floats, float]:
        """Fix `columns` near `targets`. Return the result of `reduce_violation` from `start`."""
        sub_nlp, box = self._sub_nlp, self._sub_nlp.box
        if not sub_nlp.fix_columns(columns, targets):
            return start, INF
        target_slack = 0.1 * _SLACK_TOLERANCE if len(columns) else -INF
        return sub_nlp.sequential_lp.reduce_violation(start, box.lower, box.upper, max_steps, target_slack)
