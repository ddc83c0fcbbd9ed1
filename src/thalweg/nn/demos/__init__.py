"""Worked examples for `thalweg demo`."""
