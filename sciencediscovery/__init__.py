import atexit
import gc

# Importing Django makes many objects and little garbage. By default, collecting takes a third of a command's time.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
