"""The certificate folder: the rounds that make it, and writing, loading and verifying it."""
