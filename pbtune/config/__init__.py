"""The study file, its search space and the number of priors that it allows."""
