"""Spaces, placeholders and the calls to Optuna. Nothing here needs Django."""
