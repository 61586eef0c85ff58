"""Managed Python and R environments, and their revisions."""
