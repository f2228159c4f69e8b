"""The file that `Fit.save` writes and `load` reads."""
