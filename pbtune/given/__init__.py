"""Certifies a model that already exists, on rows that it never saw; and verifies and loads such a certificate.

There is no search and no Ray. torch is loaded only for a model that needs it.
"""
