"""Lowers programs to object code through LLVM."""
