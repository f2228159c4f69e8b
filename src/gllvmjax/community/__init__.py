"""Sites by species, with the arguments of R's gllvm."""
