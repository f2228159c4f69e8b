"""`fit.plot`: from a result to the tables that `gllvmjax.plot` draws."""
