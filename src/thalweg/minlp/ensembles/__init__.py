"""Problems that contain tree ensembles: a search that splits the inputs at thresholds, and a MILP form."""
