"""Compilers, the cache of what they make, and the processes that run them."""
