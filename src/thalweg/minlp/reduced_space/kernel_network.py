"""A network whose problem holds kernel expansions of affine functions of its inputs.

Each expansion's value is one more input of an inner network. Its Taylor model on a box gives that input's
range, and then replaces that input in the inner network's linear bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.kernel_expansion import KERNEL_INPUT, KERNEL_OUTPUT
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.tolerances import FUNCTION_ROUNDING_ERROR
from thalweg.minlp.reduced_space.enclosure import AffineUnderestimator, NetworkEnclosure, OutputBounds
from thalweg.minlp.reduced_space.graph_lowering import GraphLowering, UnsupportedNetworkError
from thalweg.minlp.reduced_space.kernel_bounds import KernelBounder
from thalweg.minlp.reduced_space.network import MIN_WIDTH, NetworkProblem
from thalweg.minlp.reduced_space.weights import WeightMatrix
from thalweg.support.types import Floats


class KernelCall(NamedTuple):
    """An expansion at `matrix @ x + offset`, where x is the vector of the network's inputs."""

    bounder: KernelBounder
    matrix: Floats
    offset: Floats


def replace_kernel_expansions(instance: ProblemInstance) -> tuple[ProblemInstance, list[KernelCall]]:
    """Return `instance` with one more column in place of each value of a kernel expansion, and the calls.

    Raise `UnsupportedNetworkError` if an expansion's argument is not affine.
    """
    builder, calls = InstanceBuilder(instance), list[KernelCall]()
    lowering = GraphLowering(instance, lambda: None)
    replacements: dict[Expr, Expr] = {}

    def replace_output(node: Expr) -> Expr:
        if node.op is not KERNEL_OUTPUT:
            return node
        if node not in replacements:
            nodes = graph.sort_topologically([node], stop=lambda expr: expr.op is KERNEL_INPUT)
            rows = next(expr for expr in nodes if expr.op is KERNEL_INPUT)
            if not set(replacements.values()).isdisjoint(graph.sort_topologically([rows])):
                raise UnsupportedNetworkError("a kernel expansion of another")
            affine, bounder = lowering.lower_expression(rows), KernelBounder(node.attrs[0])
            if lowering.neuron_groups:
                raise UnsupportedNetworkError("a kernel expansion of a nonlinear function")
            matrices = affine.matrix.toarray().reshape(*rows.shape, -1)
            calls.extend(map(KernelCall, [bounder] * len(rows), matrices, affine.offset.reshape(rows.shape)))
            limit = max(bounder.compute_max_magnitude(), MIN_WIDTH)
            replacements[node] = builder.add_variable("kernel_output", node.shape, -limit, limit)[0]
        return replacements[node]

    builder.rewrite_base(lambda outputs: graph.rewrite_graph(outputs, replace_output))
    return builder.build_instance(), calls


def mark_kernel_inputs(inner: NetworkProblem, calls: Sequence[KernelCall]) -> NetworkProblem:
    """Return `inner`, the network of an instance with `calls` replaced, with their inputs as nonlinear."""
    is_read = np.pad(np.any([call.matrix.any(0) for call in calls], axis=0), (0, len(calls)))
    return replace(inner, is_nonlinear=inner.is_nonlinear | is_read)


class _CallModels(NamedTuple):
    """The Taylor models of all calls, in terms of the network's inputs. The first axis is the call."""

    values: Floats
    gradients: Floats
    errors: Floats
    error_fractions: Floats
    """The part of the error that is attributed to each input."""


@dataclass(frozen=True, eq=False)
class KernelNetworkProblem(NetworkProblem):
    """`inner`, without its last inputs, which are the values of `calls`. It has no `layers` of its own."""

    inner: NetworkProblem
    calls: Sequence[KernelCall]

    @classmethod
    def from_inner(cls, inner: NetworkProblem, calls: Sequence[KernelCall]) -> "KernelNetworkProblem":
        """Return the network over the inputs of `inner` that are not values of `calls`."""
        count = inner.input_count - len(calls)
        values = {field.name: getattr(inner, field.name) for field in fields(inner)}
        for name in "columns", "lower", "upper", "is_integer", "is_nonlinear":
            values[name] = values[name][:count]
        no_weights = WeightMatrix(csr_array((len(inner.output_bias), count)))
        values |= {"layers": [], "output_weights": no_weights}
        return cls(**values, inner=inner, calls=calls)

    @cached_property
    def weight_count(self) -> int:
        expansions = [call.bounder.expansion for call in self.calls]
        return self.inner.weight_count + sum(e.centers.size + e.weights.size for e in expansions)

    @cached_property
    def float64_programs(self) -> Any:
        return self.inner.float64_programs

    @cached_property
    def supports_float32(self) -> bool:
        return False

    def _compute_models(self, midpoint: Floats, radius: Floats) -> _CallModels:
        models = []
        for bounder, matrix, offset in self.calls:
            argument_error = FUNCTION_ROUNDING_ERROR * (abs(matrix) @ abs(midpoint) + abs(offset)[:, None])
            radii = abs(matrix) @ radius
            value, gradient, error = bounder.compute_taylor_model(matrix @ midpoint + offset[:, None], radii)
            error += (abs(gradient) * argument_error).sum(0) + FUNCTION_ROUNDING_ERROR * abs(value)
            scores = radius * (abs(matrix).T @ (bounder.input_weights[:, None] * radii))
            models.append((value, matrix.T @ gradient, error, scores / (scores.sum(0) + MIN_WIDTH)))
        return _CallModels(*map(np.array, zip(*models, strict=True)))

    def evaluate(self, points: Floats) -> Floats:
        return self.inner.evaluate(np.vstack([points, self._compute_models(points, 0 * points).values]))

    def linearize(self, points: Floats) -> tuple[Floats, Floats]:
        models, count = self._compute_models(points, 0 * points), self.input_count
        outputs, jacobian = self.inner.linearize(np.vstack([points, models.values]))
        return outputs, jacobian[:, :count] + np.einsum("ocb,cib->oib", jacobian[:, count:], models.gradients)

    def enclose(self, lower: Floats, upper: Floats, use_float32: bool = False) -> NetworkEnclosure:
        models = self._compute_models(0.5 * (lower + upper), 0.5 * (upper - lower))
        return _KernelEnclosure(self.inner, models, lower, upper)


class _KernelEnclosure(NetworkEnclosure):
    def __init__(self, inner: NetworkProblem, models: _CallModels, lower: Floats, upper: Floats) -> None:
        self._models, self._input_count, self._midpoint = models, len(lower), 0.5 * (lower + upper)
        self._slopes = models.gradients * 0.5 * (upper - lower)
        self._radii = abs(self._slopes).sum(1) + models.errors + MIN_WIDTH
        super().__init__(
            inner.float64_programs,
            np.vstack([lower, models.values - self._radii]),
            np.vstack([upper, models.values + self._radii]),
        )

    @cached_property
    def outputs(self) -> OutputBounds:
        inner, count = super().outputs, self._input_count
        coefficients = inner.slopes[:, count:] / self._radii
        slopes = inner.slopes[:, :count] + np.einsum("ocb,cib->oib", coefficients, self._slopes)
        error = inner.error + (abs(coefficients) * self._models.errors).sum(1)
        radius = abs(slopes).sum(1) + error
        lower, upper = (
            np.fmax(inner.lower, inner.center - radius),
            np.fmin(inner.upper, inner.center + radius),
        )
        return OutputBounds(inner.center, slopes, error, lower, upper)

    def compute_underestimator(
        self, weights: Floats, target_bound: Floats | float = -np.inf
    ) -> AffineUnderestimator:
        inner, count = super().compute_underestimator(weights, target_bound), self._input_count
        values, gradients, errors, error_fractions = self._models
        coefficients = inner.slopes[count:]
        intercepts = values - (gradients * self._midpoint).sum(1)
        error_parts = errors[:, None] * error_fractions
        # The inner network's error from a call's range is due to the inputs that make up that range.
        range_parts = (abs(self._slopes) + error_parts) / self._radii[:, None]
        scores = (
            2 * abs(coefficients)[:, None] * error_parts + inner.branching_score[count:, None] * range_parts
        )
        return AffineUnderestimator(
            inner.slopes[:count] + (coefficients[:, None] * gradients).sum(0),
            inner.constant + (coefficients * intercepts - abs(coefficients) * errors).sum(0),
            inner.branching_score[:count] + scores.sum(0),
            inner.rounding_error,
        )
