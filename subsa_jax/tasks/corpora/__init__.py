"""Readers of the relation corpora, in the forms in which they are published."""
