"""CUDA, compiled by NVRTC."""
