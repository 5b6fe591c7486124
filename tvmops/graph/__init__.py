"""Networks: tensors, nodes, and the passes that lay them out and fuse them. Nothing here imports TVM."""
