"""What takes many fits, or none: simulation from stated truth, coverage, comparison and the choice of ranks."""
