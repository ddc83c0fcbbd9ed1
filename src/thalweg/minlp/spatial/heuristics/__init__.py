"""Primal heuristics: local search, rounding, diving, the feasibility pump, LNS and local NLP solves."""
