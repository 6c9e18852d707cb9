"""One training loop, with the prior, the posterior and measurement on top of it."""
