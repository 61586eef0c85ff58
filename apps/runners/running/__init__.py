"""Executions on a Runner: placing, isolating, starting, watching and collecting them."""
