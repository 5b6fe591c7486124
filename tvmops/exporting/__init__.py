"""`tvmops.export`: compiles, checks what it has compiled, and only then writes it."""
