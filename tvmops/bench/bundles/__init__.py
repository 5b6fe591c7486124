"""Bundles: programs that validate, tune and time compiled kernels on a machine with only Python and NumPy."""
