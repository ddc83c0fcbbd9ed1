"""Selection between the two methods for a problem that contains tree ensembles."""

from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.ensembles.extraction import EnsembleProblem, extract_ensembles
from thalweg.minlp.ensembles.milp import MilpForm
from thalweg.minlp.ensembles.search import ThresholdSplittingSearch
from thalweg.minlp.ensembles.subproblems import CellBox, GeneralSearch, SubproblemState
from thalweg.minlp.presolve.pipeline import PresolveInfeasibleError, presolve
from thalweg.support.errors import InputError
from thalweg.support.types import Floats


def solve_with_ensembles(state: SolveState, general_search: GeneralSearch) -> None:
    """Solve the instance of `state`. `general_search` solves instances without ensembles."""
    if state.method == "local":
        raise InputError("The method 'local' needs derivatives, but a tree ensemble has none. Use 'auto'.")
    problem = extract_ensembles(state.instance, state.deadline)
    try:
        presolved = presolve(problem.base, True, state.deadline, state.options.feasibility_tolerance)
    except PresolveInfeasibleError as error:
        state.set_infeasible(str(error))
        return
    state.no_proof_reason, state.objective_scale = presolved.no_proof_reason, presolved.objective_scale
    if not (
        state.method == "spatial"
        and ThresholdSplittingSearch(problem, presolved.original_tape, state, general_search).run()
    ):
        _solve_milp_form(problem, state, general_search)


def _solve_milp_form(problem: EnsembleProblem, state: SolveState, general_search: GeneralSearch) -> None:
    form = MilpForm(problem, margin=0.0)

    def get_box(point: Floats) -> CellBox:
        cells = form.get_cells(point)
        return CellBox(problem, cells, cells)

    milp_state = SubproblemState(
        state, form.instance, lambda point: get_box(point).try_point(state, point), True
    )
    milp_state.run_search(general_search)
    if milp_state.incumbent is not None and not (state.is_gap_closed or state.is_unbounded):
        get_box(milp_state.incumbent).solve(state, general_search)
