"""What is reported of a model, each as a function of its parameters."""
