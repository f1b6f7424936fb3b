"""A function for each command: files in, files out."""
