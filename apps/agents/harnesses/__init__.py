"""One driver for each agent program, all behind interface.py."""
