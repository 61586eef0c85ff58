"""python -I run.py quality|measure CANDIDATE SEED RESULT [HOLDOUT]"""

import importlib
import os
import sys
from pathlib import Path

THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")

if __name__ == "__main__":
    # Before NumPy loads: BLAS reads these once, and the worker is forked from this process.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS})
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    importlib.import_module("kit.judge").main()
