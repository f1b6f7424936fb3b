"""A script for each command: flags, one library call, output."""
