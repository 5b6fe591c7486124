"""What OpenCL and CUDA share."""
