"""Start a sweep, run and prune its trials, and end it."""
