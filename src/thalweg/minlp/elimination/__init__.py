"""Variable elimination: exact dynamic programming for binary polynomial problems of small treewidth."""
