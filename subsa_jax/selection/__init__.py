"""Selectors: vectors in, indices out."""
