"""The design in standardised form: a parameter vector, what it means, and where to start it."""
