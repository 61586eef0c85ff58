"""Whole logs: copying them from a job's files, and reading them back."""
