"""Certifying rounds, and the bundle: writing, checking and using it."""
