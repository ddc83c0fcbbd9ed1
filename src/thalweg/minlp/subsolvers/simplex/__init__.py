"""A compiled simplex method for the many small, warm-started LPs of a branch-and-bound tree.

It works in the row representation (Wunderling, 1996). With n columns, constraint j < n is the bounds of
column j, and constraint n + i is row i. A basis is a set of n active constraints, and the basis matrix has
their normals as its columns. Inactive rows, which are most rows of a relaxation, are never factorized.

No result is trusted: `compute_safe_bound` derives every bound from the multipliers.
"""
