"""Benchmarks against other libraries and the roofline. `benchmark.open_benchmark` is the way in."""
