"""One round of the separators that run only while integer variables are fractional."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.relaxation.lp_relaxation import LpRelaxation
from thalweg.minlp.relaxation.separators.mir.separator import MirSeparator
from thalweg.minlp.relaxation.separators.odd_cycles import create_product_graph, separate_odd_cycles

_WORK_PER_EDGE_VISIT = 0.01


class IntegerCutSeparator:
    """Separates odd-cycle and MIR cuts for the LP of `relaxation`."""

    def __init__(self, relaxation: LpRelaxation) -> None:
        self._relaxation = relaxation
        self._graph = create_product_graph(relaxation.workspace.shared)
        self._mir_separator = MirSeparator(relaxation)

    def separate(self) -> int:
        """Add local cuts that the last LP solution violates. Return their count."""
        cut_count = separate_odd_cycles(self._relaxation.workspace, self._graph)
        self._relaxation.lp_solver.work += _WORK_PER_EDGE_VISIT * self._graph.visit_count
        if cut_count < PARAMETERS.separation.min_cycle_cuts_to_skip_mir:
            cut_count += self._mir_separator.separate()
        return cut_count
