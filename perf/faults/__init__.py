"""A lab at work while its processes are killed. `python -m perf.faults` runs it at full size."""
