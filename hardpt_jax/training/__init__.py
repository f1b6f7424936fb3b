"""Prompt tuning, with the contrastive loss and the three stages."""
