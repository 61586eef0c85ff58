"""Checks, rounds, finals and single comparisons, from their submission to their verdict."""
