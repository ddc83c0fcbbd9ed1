"""SOS, complementarity and discontinuous operations, reformulated with auxiliary integer variables."""
