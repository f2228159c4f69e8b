"""The HTML report, and how a fit shows in a notebook."""
