"""Raven. We record its graph, its attempts and its verdicts, and run its tools. We do no Host planning."""
