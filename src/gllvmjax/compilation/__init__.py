"""Traced functions to machine code, once for each structure and shape."""
