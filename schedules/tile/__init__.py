"""The vocabulary that schedules are written in: programs, stages, tiles, number formats and packing."""
