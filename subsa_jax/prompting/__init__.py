"""Retrieval, prompt packing, scoring, generation and the endpoint client."""
