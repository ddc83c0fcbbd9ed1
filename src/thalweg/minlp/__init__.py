"""A global solver for mixed-integer nonlinear problems."""
