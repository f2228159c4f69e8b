"""Learning curves in which some people, from a trial of their own, decline."""
