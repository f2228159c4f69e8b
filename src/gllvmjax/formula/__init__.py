"""Formula text to terms, and the expressions in those terms to values."""
