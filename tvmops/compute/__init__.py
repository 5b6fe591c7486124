"""What a tile of each algorithm computes, as TE expressions, for every dtype and target.

`formats`, `tiling` and `winograd_matrices` import no TVM, since config lists need them too.
"""
