"""Local solves of the problem as stated: the method `local`, polishing and multipliers."""
