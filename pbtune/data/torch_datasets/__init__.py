"""Reads a user's torch Dataset."""
