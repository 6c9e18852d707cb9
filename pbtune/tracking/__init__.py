"""MLflow, as a copy of the study folder that can always be rebuilt."""
