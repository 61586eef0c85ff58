"""Programs that run inside a step, on the user's interpreter. They need only the standard library of Python 3.8."""
