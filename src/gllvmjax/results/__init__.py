"""What users hold and read: the fit, its tables and its summary."""
