"""One schedule for each algorithm, shared by x86 and Arm."""
