"""Conversion of tree models to expressions. Each library's reader is imported on demand."""
