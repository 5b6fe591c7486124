"""Random whole models, compiled and compared with their own runtimes. Run `python -m tvmops.fuzz`."""
