"""Whole studies: planning, running and resuming."""
