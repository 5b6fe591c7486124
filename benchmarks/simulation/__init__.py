"""Estimates of cycles on Arm cores, from what a program executes under qemu and llvm-mca's model of the core.

Epilogues, staging and loop overheads count. Cache misses and mispredicted branches do not.
"""
