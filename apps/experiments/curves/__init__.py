"""Curves: reading them from a job's files, storing them, and giving them back."""
