"""Tables, row identity, embedding files and the sample."""
