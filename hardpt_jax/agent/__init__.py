"""The agent that sorts labelled rows into easy, hard and misleading."""
