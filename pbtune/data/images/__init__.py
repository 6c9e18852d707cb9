"""Reads image files, with their labels in folders or in a table."""
