"""`subsa evaluate`: the protocol of the Sub-SA paper."""
