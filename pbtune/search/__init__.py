"""Optuna proposes the trials and Ray Tune runs them."""
