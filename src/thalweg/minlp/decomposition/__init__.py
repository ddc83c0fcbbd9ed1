"""Global optimisation of small blocks coupled by a few linking constraints and linking variables.

The method is branch and price on a Dantzig-Wolfe decomposition:

- `extraction` finds that structure in a general problem: `partition` finds the blocks, and `block_reduction`
  eliminates their switches and their dependent variables with `term_algebra`.
- `separable` defines the problem, and `block_classes` groups its identical blocks.
- `cells` partitions each block's domain into boxes. On each, `affine_arithmetic` or `network_enclosures`
  bounds the block's functions between parallel planes (`enclosures`).
- `column_generation` solves the `master` LP over points of those cells, with `simplex` and `pricing`. The
  LP's duals give a Lagrangian bound.
- `search` splits the cells that weaken the bound (`refinement`), finds feasible points (`local_search`) and
  branches where the master solution is fractional (`branching`). `SolveState` holds its bounds and limits.
"""
