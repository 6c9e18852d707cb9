"""Formulas: divergences, bounds, objectives, losses, tails and the sharing of delta. No I/O."""
