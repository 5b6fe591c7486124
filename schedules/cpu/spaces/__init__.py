"""The legal configs of each CPU algorithm, and what each is expected to cost. Nothing here imports TVM."""
