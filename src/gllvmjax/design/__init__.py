"""Terms and a table to labelled arrays: one rows × traits panel, whichever form the data came in."""
