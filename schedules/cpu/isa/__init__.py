"""The instructions that stand for primitives, for each instruction set."""
