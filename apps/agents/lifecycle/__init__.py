"""A Task from its creation to its end: its state, what it does next, and the gate that it must pass."""
