"""A Gaussian over the weights of any unmodified module, and the check that one can be certified."""
