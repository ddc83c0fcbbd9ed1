"""What all searches share: the instance, options, result, solve state, deadline and tolerances."""
