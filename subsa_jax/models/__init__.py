"""Flax linen models, and the loading of Hugging Face checkpoints."""
