"""Devices, progress, errors, output files and flag handling."""
