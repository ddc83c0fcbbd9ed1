"""LP-free local search on the tape: feasibility jump, then simulated annealing with compound moves."""
