"""This package holds the formulas, and does no I/O.

What certifies: `kl`, `binomial`, `betting`, `bounds`, `divergences`, `losses` and `accounting`.
What trains: `objectives`, `surrogates` and `tail_objective`.
What only analyses, and which no certificate may import: `general`, `information`, `pseudo_posterior`,
`subordinators`, `tails` and `tail_analysis`.
"""
