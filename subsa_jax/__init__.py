"""Chooses which texts are worth labelling."""
