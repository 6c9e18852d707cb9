"""Plain modules that know nothing of PAC-Bayes."""
