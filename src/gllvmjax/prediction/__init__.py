"""New rows, coded as the training data were, and what a fit expects of them."""
