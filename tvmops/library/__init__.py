"""From a graph to a library: the plan, its C source from templates, and the C runtime."""
