"""The built-in sample: model-written, model-labelled support messages."""

from pathlib import Path

SAMPLE = Path(__file__).with_name("support_messages.csv")
