"""Programs that are sent into the sandbox. They use only the standard library of Python 3.8."""
