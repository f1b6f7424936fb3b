"""Benchmarks, and the statistics that they report."""
