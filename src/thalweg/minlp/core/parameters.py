"""The solver's tuning constants. They steer effort: no bound or status depends on their values.

Numerical tolerances are in `tolerances`, and what a user may set is in `options`. A kernel cannot read a
dataclass, so its module binds each value that it needs to a module-level constant.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PresolveParameters:
    """Size and effort limits of lowering, the reformulations and FBBT."""

    min_propagated_improvement: float = 0.01
    """FBBT propagates a bound only if it moves by this fraction of the column's range."""
    max_visits_per_item: int = 12
    """The average number of visits to each row and term in one FBBT call, at most."""
    extra_visits: int = 200
    """Visits that one FBBT call may make in addition."""
    max_hessian_contributions: int = 2_000_000
    """Above this number of outer-product entries, no exact Hessian is computed."""
    max_merged_factors: int = 16
    """The number of factors into which a product is expanded to merge powers of one base."""
    max_structure_terms: int = 1000
    """The number of terms that one convex-structure rule visits, at most."""
    max_implied_integer_passes: int = 3
    """Passes over the equations to detect implied integer variables."""
    max_rlt_equation_length: int = 50
    """Longer equations are not multiplied by a column."""
    extra_rlt_products: int = 5
    """RLT may create half as many products as there are terms, plus this number."""
    extra_rlt_rows: int = 50
    """RLT may create as many rows as there are terms, plus this number."""
    min_disaggregated_norm_length: int = 5
    """A Euclidean norm with fewer summands is not disaggregated."""
    max_expanded_products: int = 1000
    """The number of products into which one product of two sums is expanded, at most."""
    max_dense_block_size: int = 1000
    """The largest quadratic block that gets an eigendecomposition."""
    small_block_size: int = 60
    """A quadratic block up to this size is always treated as dense."""
    max_sparse_density: float = 0.05
    """A block with a smaller fraction of nonzero entries gets a sparse LDL factorisation."""
    max_fill_per_product: int = 100
    """The sparse factorisation is abandoned after this many elimination steps per product."""
    min_diagonal_eigenvalue: float = 0.02
    """A diagonal is extracted for perspective cuts if the smallest scaled eigenvalue exceeds this."""
    max_cone_size: int = 12
    """An indefinite quadratic row with more factors is not examined for a general second-order cone."""
    min_centering_ratio: float = 100.0
    """A factor is centred if its distance from zero exceeds its width by this ratio."""
    max_lifted_clique_size: int = 16
    """A longer set-packing row is not used to strengthen other rows."""
    max_paired_row_length: int = 8
    """In each alternative of a clique, a row up to this length is bounded by one other such row."""
    max_partner_rows: int = 40
    """The rows of each column that are tried for that."""
    min_lifting_improvement: float = 0.01
    """A row is replaced if its bound in one alternative improves by this fraction."""
    max_symmetry_work: float = 3e6
    """The number of edge visits after which symmetry detection stops."""
    symmetry_work_per_pass: int = 2000
    """The fixed cost of one colour refinement pass, in edge visits."""


@dataclass(frozen=True)
class EliminationParameters:
    """Variable elimination on binary polynomial problems."""

    min_binary_count: int = 13
    """A problem with fewer binaries goes to the LP-based tree."""
    min_term_count: int = 20
    """So does a problem with fewer terms."""
    max_monomial_products: int = 1_000_000
    """The number of operations on monomials after which the expansion is abandoned."""
    max_table_size: int = 1 << 25
    """Entries of the largest table."""
    max_entry_count: int = 1 << 30
    """Entries of all tables together."""
    entries_per_quadratic_monomial: int = 200_000
    """Elimination is used if its tables have at most this many entries per monomial of degree two."""
    entries_per_constrained_monomial: int = 20_000
    """The same if there are constraints, whose products with variables tighten the tree's relaxation."""
    entries_per_higher_monomial: int = 2_000_000
    """The same for a monomial of higher degree."""
    negligible_entry_count: int = 1 << 22
    """An elimination order with at most this many entries is used without trying others."""


@dataclass(frozen=True)
class DecompositionParameters:
    """Column generation over blocks."""

    # The structure that a general problem must have for this search.
    min_blocks: int = 3
    max_blocks: int = 100
    max_linking_rows: int = 6
    max_block_variables: int = 8
    max_dimension: int = 3
    """A block's variables after elimination, plus the linking ones. Its cells are exponential in this."""
    max_terms: int = 10_000
    # The spatial search takes over from a general problem whose relative gap is this wide after this effort.
    stall_gap: float = 0.01
    stall_node_count: int = 500
    stall_cell_count: int = 500_000

    round_up_threshold: float = 0.3
    """A fractional block activity above this is rounded to active."""
    min_linking_disagreement: float = 0.02
    """A linking variable whose block means differ by this fraction of its range may be branched on first."""
    min_child_width: float = 0.2
    """Each child of a variable branching gets at least this fraction of the variable's range."""
    min_free_cells: int = 4096
    """The number of unused cells that each round of splitting starts with, at least."""
    max_pricings_per_row: int = 200
    """The iteration limit of column generation, per master row."""
    initial_penalty: float = 1e-2
    """The first penalty on a stale column, in scaled costs."""
    split_penalty_factor: float = 4.0
    """The first penalty on a column of a split cell, as a multiple of the cell's error."""
    min_split_penalty: float = 1e-7
    """The minimum of that penalty."""
    penalty_growth: float = 6.0
    """The factor by which the penalty grows while a stale column stays basic."""
    penalty_rounds_before_farkas: int = 2
    """Penalty increases before a Farkas proof of infeasibility is attempted."""
    initial_artificial_cost: float = 2.0
    """The scaled cost of an artificial column in the initial basis."""
    enclosure_batch_size: int = 256
    """The number of cells that are bounded through a network at once."""
    min_constraint_weight: float = 0.3
    """The minimum weight of a scaled local constraint in a cell's error estimate."""
    min_linking_weight_fraction: float = 0.1
    """The corresponding fraction for a linking term, whose weight is otherwise its dual value."""
    split_margin_fraction: float = 0.5
    """A cell may be split if its value is within this fraction of the block's error of its minimum."""
    double_split_ratio: float = 3.0
    """A cell whose error exceeds the tolerance by this factor is split into four."""
    split_score_decay: float = 0.3
    """The fraction of a variable's split score that is expected to remain after bisecting it."""
    error_gap_fraction: float = 0.6
    """Cells are split until the relaxation error is at most this fraction of the node's gap."""
    max_relative_error: float = 0.01
    """They are also split until it is at most this fraction of the node's bound, plus the gap tolerance."""
    min_bound_magnitude: float = 0.1
    """For that purpose, a bound is at least this fraction of the typical cost of one block."""
    master_tolerance_fraction: float = 0.4
    """The master LP is solved to this fraction of the tolerated relaxation error."""
    no_incumbent_decay: float = 0.2
    """Multiplies a node's error tolerance if its solution is integral but no incumbent exists."""
    no_candidate_decay: float = 0.1
    """Multiplies a node's error tolerance if it has no branching candidate."""
    min_improvement_fraction: float = 0.01
    """A new incumbent must improve the primal bound by this fraction of the gap tolerance."""


@dataclass(frozen=True)
class ReducedSpaceParameters:
    """The search that branches on a model's inputs."""

    # Detection
    min_neurons: int = 8
    """A problem with fewer neurons is not treated as a network."""
    max_affine_coefficients: int = 2_000_000
    """Limit on (neurons + rows) x free columns, the size of one box's enclosure."""
    max_scalar_variables: int = 1000
    """A problem with more variables, all of them scalar, is not examined for networks."""
    max_lp_weights: int = 20_000
    """A network with more weights is never passed to the LP-based tree."""
    max_inputs: int = 64
    """A network with more inputs goes directly to the LP-based tree."""
    max_rows: int = 200
    """A network with more constraint groups goes directly to the LP-based tree."""
    min_neurons_for_full_search: int = 40
    """A network with fewer neurons gets only `trial_node_limit` nodes."""
    min_neurons_per_input: int = 5
    """So does a network with fewer neurons per nonlinear input."""
    trial_node_limit: int = 10_000
    """Nodes before the LP-based tree takes over."""
    max_unbounded_boxes: int = 20_000
    """Boxes without a finite bound before the LP-based tree takes over."""

    # Disjunctions
    min_inputs_to_split_disjunction: int = 5
    """Nonlinear inputs from which each disjunct is searched separately."""
    max_weights_to_split_disjunction: int = 20_000
    """Limit on the weights, since the network is lowered once per disjunct."""
    max_disjuncts: int = 64
    """A larger disjunction is not split."""
    max_values_for_ellipsoid_bounds: int = 20_000
    """Limit on inputs plus neurons for bound tightening by ellipsoids."""

    # Batches
    batch_bytes: int = 24 << 20
    """Buffer memory of one batch."""
    max_batch_size: int = 2048
    """Boxes in one batch."""
    batch_overhead_work: int = 500_000
    """Weights x boxes that cost as much as the fixed overhead of a batch."""
    min_batch_size_range: tuple[int, int] = (8, 64)
    """Limits on the number of boxes to which a short queue is filled by repeated splitting."""
    concurrent_batches: int = 8
    """Batches per step. It is independent of the thread count, so the result is too."""
    min_work_per_thread: int = 4_000_000
    """Weights x boxes that justify another batch."""
    min_rounds_to_pipeline: int = 4
    """Queue length, in full steps, from which selection overlaps with batches in progress."""
    rounds_per_queue: int = 8
    """The queue releases its best 1 / `rounds_per_queue` at a time."""
    eager_memory_fraction: float = 0.25
    """Fraction of `node_memory` below which children that would stay open are split again at once."""

    # Bounding
    min_nodes_for_float32: int = 20_000
    """Nodes after which boxes are bounded in float32 first."""
    max_rounding_error_fraction: float = 0.05
    """A box is bounded again in float64 if rounding exceeds this fraction of its relaxation error."""
    max_slopes_for_wide_vectors: int = 400_000
    """Values x inputs above which 16-byte vectors are used, to save memory."""
    max_backsubstitution_work: int = 600_000
    """Multiplications per box for propagating errors through two layers at once."""
    frank_wolfe_step_sizes: tuple[float, ...] = (0.5, 0.3, 0.2)
    """The step size of each CROWN refinement round."""
    max_refinement_gap_fraction: float = 0.25
    """A bound is refined if its gap to the target is below this fraction of its relaxation error."""
    max_requeue_width_ratio: float = 0.5
    """An unsplittable box is bounded again if tightening reduced a width below this ratio."""
    max_cuts: int = 32
    """Outputs for which cuts are separated in the LP-based tree."""
    max_cut_backoff: int = 64
    """Calls that the cut separator skips after repeated failures."""

    # Branching
    width_score_weight: float = 1e-3
    """Weight of an input's relative width, which guarantees that every box converges to a point."""
    fractionality_score_weight: float = 0.5
    """Weight of an integer input's distance from the nearest integer."""
    gain_per_score: float = 0.33
    """Predicted bound gain of a split, per unit of score."""
    score_decay: float = 0.35
    """Fraction of its score that an input retains after a split."""
    max_split_levels: int = 4
    """Successive splits of one box for the sake of the predicted gain."""
    max_knot_distance: float = 0.45
    """Distance from the midpoint, in box widths, within which a knot becomes the branching point."""

    # Primal heuristics
    sampling_work: float = 2e8
    """Multiplications per sampling round, so that large networks get fewer samples and starts."""
    sample_count_range: tuple[int, int] = (128, 2048)
    """Limits on the samples per round."""
    start_count_range: tuple[int, int] = (4, 32)
    """Limits on the local searches per round."""
    local_search_cost: int = 20
    """Estimated cost of one local search, in nodes or Jacobian evaluations."""
    sampling_growth_factor: int = 4
    """Growth of the node count between sampling rounds."""
    candidate_stride: int = 8
    """A float32 search without constraints evaluates only every n-th relaxed solution."""
    start_trust_radius: float = 0.05
    """Initial trust radius at the user's start point, as a fraction of each input's range."""
    sample_trust_radius: float = 0.2
    """Initial trust radius at a sample, as a fraction of the mean box width."""
    min_trust_radius: float = 1e-6
    """The local search stops when all trust radii are smaller."""
    trust_growth: float = 1.1
    """Factor on the trust radius after an accepted step."""
    infeasible_trust_growth: float = 2.0
    """The same factor if the step's LP was infeasible."""
    trust_shrinkage: float = 0.35
    """Factor on the trust radius after a rejected step."""
    max_slp_iterations: int = 60
    """Iterations of one local search."""
    slp_iterations_before_selection: int = 12
    """Iterations after which only the best points continue."""
    slp_selected_point_count: int = 4
    """The number of points that continue."""


@dataclass(frozen=True)
class SeparationParameters:
    """Cut generation and the cut pool."""

    max_inherited_cut_age: int = 1
    """A child node inherits the local cuts that have been slack for at most this many LP solves."""
    max_cut_age: int = 3
    """A local cut is removed after being slack for more than this many LP solves."""
    max_envelope_coefficient_change: float = 0.05
    """An envelope row inherits its predecessor's basis status if they differ by at most this fraction."""
    min_triangle_violation: float = 0.02
    """The minimum violation of a triangle inequality, with its factors scaled to [0, 1]."""
    max_triangle_cuts: int = 30
    """Per round, plus one for every ten columns."""
    max_triangle_visits: int = 200_000
    """The number of column triples that one scan examines."""
    min_cycle_violation: float = 0.02
    """The minimum violation of an odd-cycle inequality, with its factors scaled to [0, 1]."""
    cycle_edge_penalty: float = 0.004
    """Each edge of a cycle adds this to the minimum violation."""
    cycle_reuse_penalty: float = 0.34
    """So does each use of one of its edges by another cut of the same round."""
    max_cycle_visits_per_edge: int = 1000
    """The average number of visits to each edge in one round, at most."""
    min_cycle_cuts_to_skip_mir: int = 10
    """A round with this many odd-cycle cuts has no MIR cuts, which would be far denser."""
    max_rlt_row_length: int = 60
    """Longer rows are not multiplied."""
    max_rlt_cuts: int = 30
    """Per round, plus one for every ten columns."""
    max_cuts_from_pool: int = 60
    """Cuts copied from the global cut pool per round, plus one for every four columns."""
    max_offset_leaves: int = 100
    """A convex structure with more unbounded leaves than this is linearized at one point only."""
    secondary_tolerance_factor: float = 100.0
    """Pooled and RLT cuts must be violated by this multiple of the tolerance for tangents."""
    max_mir_aggregations: int = 6
    """The number of rows that one aggregation may combine."""
    max_tableau_rows: int = 50
    """Tableau rows tried per MIR round, the most fractional first."""
    max_mir_cuts: int = 40
    """Per round, plus one for every ten LP columns."""
    max_mir_density: float = 0.3
    """A cut may have this fraction of the LP's columns as nonzeros, plus `mir_base_nonzeros`."""
    mir_base_nonzeros: int = 20
    """See `max_mir_density`."""
    min_mir_efficacy: float = 1e-4
    """The minimum distance from the LP solution to a cut, in scaled columns."""
    max_mir_parallelism: float = 0.9
    """The maximum cosine between two selected cuts."""
    max_divisor_trials: int = 8
    """Coefficients tried as the divisor of one aggregation."""
    max_complement_trials: int = 30
    """The limit on divisor trials and complementation trials together."""
    max_aggregation_start_rows: int = 5000
    """Only this many LP rows start an aggregation."""
    max_aggregation_start_slack: float = 1e-3
    """A row with more slack does not start an aggregation."""
    max_aggregation_slack: float = 0.1
    """A row with more slack does not extend an aggregation."""
    max_aggregation_length: int = 200
    """An aggregation with more entries is not extended."""
    max_aggregation_row_trials: int = 100
    """Rows examined for the elimination of one column."""
    aggregation_length_penalty: float = 1e-4
    """Added to a row's slack for each nonzero when rows are compared."""
    min_tableau_fractionality: float = 0.02
    """A basic integer nearer to an integral value does not yield a tableau row."""


@dataclass(frozen=True)
class SubsolverParameters:
    """Iteration and size limits of the LP and NLP solvers."""

    max_sqp_variables: int = 400
    """With more free variables the interior-point method is used: one dense QP could exceed a time limit."""
    max_sqp_iterations: int = 60
    """The iteration limit of one SQP solve."""
    max_interior_point_iterations: int = 150
    """The iteration limit of one interior-point solve."""
    local_method_iteration_factor: int = 20
    """Multiplies both limits for the method `local`, which has no other way to a point."""
    local_method_max_nodes: int = 1000
    """The node limit of its search for feasible integers, which runs only if rounding fails."""
    min_rows_for_interrupt_callback: int = 1500
    """An LP with more rows is slow enough to check for Ctrl-C at every pivot."""
    max_simplex_dimension: int = 8000
    """An LP with more rows plus columns goes to HiGHS, whose iterations exploit very sparse solves."""
    base_simplex_iterations: int = 1000
    """The simplex iteration limit, plus `simplex_iterations_per_dimension` for each row and column."""
    simplex_iterations_per_dimension: int = 20
    """See `base_simplex_iterations`."""
    sub_milp_relative_gap: float = 1e-3
    """The gap at which a heuristic's sub-MILP stops."""
    max_exact_entries: int = 20_000
    """Multipliers are repaired in rational arithmetic only if their rows have at most this many nonzeros."""
    max_exact_work: int = 2_000_000
    """The work limit of a rational elimination: operand bits, summed over the multiplications."""
    max_dense_entries: int = 10_000
    """A least-norm system with more entries is solved by sparse LU."""
    max_projection_steps: int = 10
    """Newton steps in one projection onto the constraints."""
    max_linear_projection_steps: int = 2
    """Steps before those, which move only the variables that appear linearly."""


@dataclass(frozen=True)
class ParallelParameters:
    """The parallel LP-based tree. Work is in approximate microseconds."""

    min_serial_work: float = 1.5e5
    """The work before the search forks, so that short solves never pay for it."""
    max_default_workers: int = 8
    """The limit on the default worker count."""
    max_workers: int = 16
    """The limit on a requested worker count: every pair of workers has a pipe."""
    lag_epochs: int = 6
    """A worker reads the reports that are this many epochs old."""
    epoch_work_fraction: float = 0.02
    """An epoch's length, as a fraction of the work so far."""
    min_epoch_work: float = 1e4
    """The minimum of that length."""
    max_epoch_work: float = 1e5
    """The maximum of that length."""
    max_transferred_nodes: int = 12
    """The number of nodes that a worker gives away in one epoch, at most."""


@dataclass(frozen=True)
class TreeParameters:
    """Node selection, node processing, branching and bound tightening in the LP-based tree."""

    conflict_base_nodes: int = 500
    """The node limit of a solve in `find_conflict`, plus `conflict_node_factor` times the first solve's."""
    conflict_node_factor: int = 10
    """See `conflict_base_nodes`."""
    obbt_filter_distance: float = 0.02
    """OBBT skips a bound once an LP solution is within this fraction of the column's range from it."""
    obbt_prior_reduction: float = 0.3
    """The fraction of its range that OBBT is assumed to remove from an untried or unbounded column."""
    probing_base_work: int = 3_000_000
    """The matrix entries that probing may visit (about 20 ms), plus `probing_work_per_nonzero`."""
    probing_work_per_nonzero: int = 200
    """See `probing_base_work`."""
    min_implied_bound_fraction: float = 0.1
    """An implied bound becomes a cut if the binary moves it by this fraction of the column's range."""
    reliability_threshold: int = 2
    """A pseudocost is reliable after this many observations in each direction."""
    reliability_growth_nodes: int = 50
    """That threshold grows by one at this node count, and again at each doubling of it."""
    integer_score_floor: float = 1e-3
    """The fraction of a reference gain that is added to both gains in an integer branching's score."""
    spatial_score_floor: float = 0.05
    """The same for a spatial branching."""
    strong_branching_lookahead: int = 4
    """Strong branching stops after this many candidates without a better score."""
    strong_branching_base_count: int = 300
    """The limit on strong branching LPs at the root node."""
    strong_branching_count_per_node: float = 0.5
    """The increase of that limit with each node."""
    strong_branching_base_work: float = 5e4
    """The initial work limit of strong branching, in approximate microseconds."""
    strong_branching_work_fraction: float = 1.0
    """The increase of that limit, as a fraction of the other LPs' work."""
    max_branching_candidates: int = 30
    """The number of best-scored candidates that are retained."""
    big_coefficient_ratio: float = 10.0
    """An integer's coefficient counts as big-M above this multiple of its row's continuous terms."""
    branching_midpoint_weight: float = 0.5
    """The weight of the range's midpoint, against the LP value, in a spatial branching point."""
    min_child_fraction: float = 0.1
    """Each child of a spatial branching gets at least this fraction of the range."""
    min_wide_range_step: float = 10.0
    """A wide range is split at least this multiple of its smaller bound's magnitude from that bound."""
    max_wide_range_step: float = 1e3
    """The upper limit of the same multiple."""
    unweighted_violation_fraction: float = 0.05
    """The fraction of the error attribution that depends on violations alone, not on dual values."""
    relative_width_exponent: float = 0.1
    """How strongly a product's error is attributed to the factor with the larger relative width."""
    plunge_gap_fraction: float = 0.35
    """A plunge continues while the child's bound is within this fraction of the gap from the best bound."""
    max_backtracks: int = 2
    """Closed nodes after which a plunge ends."""
    max_backtracks_without_incumbent: int = 20
    """The same while there is no incumbent."""
    max_nodes_after_failure: int = 500
    """Nodes spent on improving the incumbent once a node without a finite bound cannot be branched on."""
    max_depth_without_bound: int = 200
    """A node without a finite bound is abandoned at this depth, plus twice the variable count."""
    up_branch_preference: float = 0.4
    """Subtracted from the distance to an integer's up child when the children are ordered."""
    coarse_cut_tolerance: float = 1e-6
    """The relative violation above which a term normally gets a cut."""
    max_cut_rounds: int = 300
    """LP solves at a node without branching candidates."""
    default_cut_rounds: int = 8
    """LP solves at a node with branching candidates."""
    min_predicted_gain_fraction: float = 0.1
    """The LP is solved again only if new tangents are predicted to close this fraction of the gap."""
    stall_gap_fraction: float = 0.01
    """A cut round that closes a smaller fraction of the gap counts as stalled."""
    max_stalled_rounds: int = 30
    """Consecutive stalled rounds after which the cut loop ends."""
    root_stalled_rounds: int = 2
    """Until this many rounds stall, the root node continues whatever the predicted gain."""
    rounds_before_local_solve: int = 2
    """Cut rounds at an integral point before a local NLP solve is tried."""
    min_obbt_reduction: float = 0.1
    """Below the root, OBBT skips columns that are expected to lose a smaller fraction of their range."""
    node_obbt_work: float = 2e4
    """The work limit of one OBBT call below the root."""
    obbt_work_fraction: float = 0.5
    """The fraction of the LP work that OBBT below the root would get if it closed every node."""
    obbt_prior_closed_gap: float = 0.5
    """The fraction of a node's gap that OBBT is initially assumed to close."""
    mir_work_fraction: float = 1.0
    """As `obbt_work_fraction`, for MIR cuts."""
    mir_prior_closed_gap: float = 0.1
    """As `obbt_prior_closed_gap`, for MIR cuts."""
    min_nodes_to_trust_infeasibility: int = 200
    """Without an incumbent, the method `bb` prunes no locally infeasible node before this node count."""
    root_cut_rounds: int = 30
    """As `default_cut_rounds`, for the root node."""
    root_cut_round_columns: int = 30_000
    """A large root gets only this many rounds divided by its column count."""
    min_root_cut_rounds: int = 2
    """The minimum of that quotient."""
    max_root_work: float = 1.2e6
    """The root starts no round of OBBT or cuts that is predicted to take its LP work beyond this."""
    root_round_work_factor: float = 3.0
    """A round is predicted to cost this multiple of the last cut loop."""
    max_monomial_bound_solves: int = 50
    """Unbounded variables whose magnitude is maximised over the logarithms of the monomials."""
    root_obbt_rounds: int = 7
    """The maximum number of OBBT rounds at the root node."""
    root_obbt_stall_fraction: float = 0.1
    """They end after a round that closes a smaller fraction of the gap."""
    root_obbt_work: float = 1e5
    """The work limit of one such round."""
    root_mir_rounds: int = 20
    """The maximum number of MIR rounds at the root node."""
    root_mir_stall_fraction: float = 0.005
    """A MIR round that closes a smaller fraction of the gap counts as stalled."""
    max_stalled_mir_rounds: int = 3
    """Consecutive stalled MIR rounds after which they end."""


@dataclass(frozen=True)
class BudgetParameters:
    """A heuristic gets `min_fraction + max_fraction * decay**failures` of the tree's work."""

    initial_delay: float
    """The tree's work before its first run, so that easy problems finish without it."""
    max_fraction: float
    min_fraction: float
    decay: float
    no_incumbent_fraction: float
    """The minimum fraction while there is no incumbent."""
    full_run_work: float = 1.0
    """A failed run with less work counts as that fraction of a failure."""


@dataclass(frozen=True)
class HeuristicParameters:
    """The primal heuristics of the LP-based tree, and their schedule."""

    base_projection_failures: int = 5
    """Failed projections of nearly feasible points that are allowed at the root node."""
    projection_failures_per_node: float = 0.01
    """The increase of that limit with each node."""
    max_dive_depth: int = 200
    """Roundings in one dive."""
    max_dive_work: float = 1e5
    """The LP work of one dive, plus `dive_work_growth` times that of the entire search."""
    dive_work_growth: float = 0.2
    """See `max_dive_work`."""
    guided_dive_probability: float = 0.5
    """The probability that a dive step rounds towards the incumbent rather than up."""
    row_guided_dive_probability: float = 0.5
    """The probability that a dive rounds in the directions that violate the rows least."""
    max_sequential_lp_steps: int = 10
    """Steps of sequential LP toward a feasible point."""
    max_sequential_lp_slack: float = 1e-4
    """A large NLP counts as locally infeasible if sequential LP leaves more scaled violation."""
    nonlinear_dive_steps: int = 3
    """Steps of sequential LP after each batch of fixings in a nonlinear dive."""
    nonlinear_dive_batch_fraction: float = 0.4
    """The fraction of the fractional integers in its first batch."""
    max_nonlinear_dive_depth: int = 60
    """Its number of batches, including failed ones."""
    node_overhead_work: float = 100.0
    """The work that a node adds to the base of the heuristics' budgets, in addition to its LPs."""
    dive_noise: float = 0.1
    """The amplitude of the random perturbation of the rounding distances."""
    dive_cut_tolerance: float = 1e-4
    """The relative violation above which a term gets a cut during a dive."""
    max_pump_iterations: int = 25
    """Iterations of the feasibility pump."""
    pump_objective_decay: float = 0.7
    """The factor on the objective's weight at each iteration."""
    pump_flip_count: int = 5
    """Integers that are flipped when the pump cycles."""
    pump_noise: float = 0.3
    """The amplitude of the random perturbation in their selection."""
    sub_tree_work: float = 2e4
    """The work limit of a neighbourhood's depth-first search, plus `sub_tree_work_per_column`."""
    sub_tree_work_per_column: float = 60.0
    """See `sub_tree_work`."""
    sub_tree_cut_rounds: int = 4
    """Its LP solves at an integral point before a local solve."""
    sub_tree_reversal_probability: float = 0.15
    """In column order, the probability that it first takes the child that violates the rows more."""
    sub_tree_round_up: float = 0.4
    """It takes the up child first if the fractional part exceeds this."""
    lns_node_limit: int = 20
    """The node limit of a sub-MILP."""
    lns_construction_size: int = 40_000
    """Without an incumbent, the node limit is this times the run count, divided by the column count."""
    lns_initial_free_fraction: float = 0.3
    """The fraction of the integers that a neighbourhood leaves free at first."""
    lns_adaptation_step: float = 0.4
    """The first relative change of that fraction. Later ones shrink with the root of the run count."""
    lns_tangent_count: int = 4
    """Tangents across the range of each convex term in a sub-MILP."""
    lns_max_row_length: int = 30
    """The variables of a longer row do not count as neighbours."""
    lns_setup_work: float = 500.0
    """The work charged for building a subproblem, plus `lns_setup_work_per_column`."""
    lns_setup_work_per_column: float = 2.0
    """See `lns_setup_work`."""
    rins_agreement_distance: float = 0.1
    """RINS first frees the integers whose LP values are farther than this from the incumbent's."""
    new_assignment_work_fraction: float = 0.25
    """The fraction of the LP work for local NLP solves at new integer assignments."""
    known_assignment_work_fraction: float = 0.1
    """The same at assignments that were tried before."""
    rounding_work_fraction: float = 0.03
    """The same at rounded fractional points."""
    multistart_work_fraction: float = 0.03
    """The same at random points."""
    nlp_success_factor: int = 3
    """Those fractions are multiplied by this times the success rate, plus `min_nlp_factor`."""
    success_weight: int = 2
    """The success rate is (1 + success_weight * successes) / (1 + solves)."""
    min_nlp_factor: float = 0.3
    """See `nlp_success_factor`."""
    nlp_no_incumbent_factor: int = 3
    """A further factor on those fractions while there is no incumbent."""
    base_nlp_work: int = 2000
    """The work that local NLP solves may use in addition to those fractions."""
    multistart_count_without_bound: int = 20
    """Without a finite dual bound, multistart ignores its budget until this many local solves have run."""
    root_multistart_count: int = 3
    """Random starts at a root node that has no finite dual bound."""
    max_terms_without_initial_nlp: int = 10
    """With at most this many terms, tangents alone solve a convex NLP as fast as a local solve does."""
    large_lp_column_count: int = 3000
    """With more columns, a local solve runs before the first LP."""
    local_search_budget: BudgetParameters = BudgetParameters(6e4, 1.0, 0.06, 0.45, 0.02)
    diving_budget: BudgetParameters = BudgetParameters(4e4, 0.1, 0.015, 0.7, 0.1)
    pump_budget: BudgetParameters = BudgetParameters(6e4, 0.05, 0.005, 0.7, 0.05)
    nonlinear_diving_budget: BudgetParameters = BudgetParameters(1e5, 6.0, 0.2, 0.97, 0.2)
    lns_budget: BudgetParameters = BudgetParameters(3e5, 1.0, 0.16, 0.8, 1.0, full_run_work=4e4)
    no_success_factor: float = 0.3
    """The factor on a heuristic's fraction until it has found an incumbent."""
    full_budget_gap: float = 0.1
    """Below this relative gap, the fractions shrink in proportion to the gap."""
    min_gap_factor: float = 0.15
    """The limit of that shrinkage."""
    run_overhead_work: int = 100
    """The work charged for each run of a heuristic, in addition to its LPs."""
    artificial_bound_factor: float = 1e4
    """Without an incumbent, a dive keeps a free variable x within this times 1 + |x| of its LP value."""
    max_sampling_width: float = 1e6
    """Multistart samples a wider range only near zero."""
    nonzero_fixing_preference: float = 0.6
    """Subtracted from the fractionality of an integer above 0.5 when the fixing order is chosen."""


@dataclass(frozen=True)
class LocalSearchParameters:
    """Feasibility jump and simulated annealing on the tape."""

    max_support_depth: int = 12
    """The depth of nested terms and definitions through which a row's variables are collected."""
    max_support_entries: int = 1_000_000
    """The limit on the pairs of a row and a variable."""
    max_slack_variables: int = 4
    """The slack of a row with more continuous variables is not consumed after a move."""
    max_candidates: int = 5
    """Moves that are evaluated for one repair."""
    max_scanned_variables: int = 60
    """Variables of a row that are scanned for those moves."""
    objective_weight: float = 0.15
    """The largest contribution of the objective to a move's score. A violated row contributes about 1."""
    score_noise: float = 0.1
    """The amplitude of the random perturbation of that score."""
    max_repairs: int = 50
    """Repairs in one compound move."""
    max_failed_repairs: int = 5
    """Those among them that may fail to reduce the penalty."""
    swap_probability: float = 0.3
    """The probability that a compound move continues with a compensating move of another integer."""
    max_tabu_tenure: int = 8
    """Feasibility jump does not reverse a move for a random number of iterations up to this."""
    initial_acceptance_rates: tuple[float, float] = (0.03, 0.3)
    """The range of the fraction of uphill moves that a run accepts at first."""
    final_acceptance_rate: float = 0.002
    """The fraction that it accepts at its end."""
    temperature_step: float = 0.05
    """The gain of the feedback from the acceptance rate to the temperature."""
    min_terms_before_root: int = 500
    """With this many nonlinear terms, the first run precedes the root LP."""
    root_work_per_squared_product: float = 0.08
    """The root LP's predicted work, which later runs before it may match, per squared count of products."""
    work_per_column: float = 20.0
    """The work of a run is at least this for each column of the tape."""
    min_run_work: float = 6e3
    """It is also at least this."""
    run_growth: float = 0.5
    """It is also at least this fraction of the work of all earlier runs."""
    feasibility_fraction: float = 0.3
    """A run ends if it has no feasible point after this fraction of its work."""
    min_stage_count: int = 12
    """The number of acceptance rates in a run, at least."""
    max_stage_work: float = 2e4
    """The work between two checks of the time limit."""
    edge_visits_per_microsecond: int = 80
    """Converts the search's operation count to work."""


@dataclass(frozen=True)
class EnsembleParameters:
    """The search over the inputs of tree ensembles, and their MILP form."""

    max_sweeps: int = 30
    """The number of message passing sweeps over all trees in one bound, at most."""
    min_sweep_gain: float = 0.2
    """A sweep stalls if it closes less than this fraction of the box's remaining gap."""
    max_stalled_sweeps: int = 3
    """The consecutive stalled sweeps that end a bound while multipliers still move; otherwise one does."""
    min_retained_fraction: float = 0.5
    """A box is bounded again, without a split, if less than this fraction of its cells is retained."""
    initial_step_fraction: float = 0.15
    """A multiplier's first step in a box, relative to its value, or else to the ranges' ratio."""
    line_search_steps: int = 8
    """The doublings, and then the bisections, in the line search on the multiplier of a row of inputs."""
    overrelaxation: float = 1.5
    """The factor on that search's step, since the next sweep returns part of the cost to the trees."""
    step_growth: float = 1.5
    step_reduction: float = 0.5
    """The factors on that step when the subgradient keeps its sign, and when it changes sign."""
    variation_weight: float = 0.03
    """The weight of a message's jump at a threshold in the branching score, relative to the trees' gaps."""
    best_first_memory_fraction: float = 0.1
    """The search is depth first while open nodes use more than this fraction of the memory limit."""
    max_completed_variables: int = 500
    """With more variables, only the general search completes a cell to a point."""
    base_subproblems: int = 50
    """The MILP form takes over once the general search has solved this many cells, plus one per leaf."""
    max_rows_per_leaf_side: int = 8
    """In the MILP form, a leaf enters the rows of this many thresholds on each side of each input."""


@dataclass(frozen=True)
class SolverParameters:
    """All tuning constants, by subsystem."""

    presolve: PresolveParameters = field(default_factory=PresolveParameters)
    elimination: EliminationParameters = field(default_factory=EliminationParameters)
    decomposition: DecompositionParameters = field(default_factory=DecompositionParameters)
    reduced_space: ReducedSpaceParameters = field(default_factory=ReducedSpaceParameters)
    ensembles: EnsembleParameters = field(default_factory=EnsembleParameters)
    separation: SeparationParameters = field(default_factory=SeparationParameters)
    subsolvers: SubsolverParameters = field(default_factory=SubsolverParameters)
    parallel: ParallelParameters = field(default_factory=ParallelParameters)
    tree: TreeParameters = field(default_factory=TreeParameters)
    heuristics: HeuristicParameters = field(default_factory=HeuristicParameters)
    local_search: LocalSearchParameters = field(default_factory=LocalSearchParameters)


PARAMETERS = SolverParameters()
