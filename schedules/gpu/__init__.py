"""One family of schedules for OpenCL and CUDA. Each operator is a single launch that needs no workspace."""
