"""Settings, errors, memory limits and code digests: the base layer, which needs no compiler."""
