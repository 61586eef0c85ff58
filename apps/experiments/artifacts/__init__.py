"""The files that a run has written, kept by hash."""
