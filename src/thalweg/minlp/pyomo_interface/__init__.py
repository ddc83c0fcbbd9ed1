"""What the two Pyomo solver interfaces share, and trained models inside Pyomo expressions."""
