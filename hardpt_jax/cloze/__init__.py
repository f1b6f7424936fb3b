"""A masked language model as a classifier: templates, label words and batches."""
