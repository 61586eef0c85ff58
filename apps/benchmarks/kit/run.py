"""python -I run.py quality|measure CANDIDATE SEED RESULT [HOLDOUT]"""

import importlib
import os
import sys
from pathlib import Path

THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")

if __name__ == "__main__":
    if sys.flags.ignore_environment and "PYTHONHASHSEED" in os.environ:
        # -I ignores the seed that both sides of a pair are to share. So start again, with no other PYTHON variable.
        kept = {name: value for name, value in os.environ.items() if name == "PYTHONHASHSEED" or name[:6] != "PYTHON"}
        os.execve(sys.executable, [sys.executable, "-s", *sys.argv], kept)
    # Before NumPy loads: BLAS reads these once, and the worker is forked from this process.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS})
    sys.dont_write_bytecode = True
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(here.parent), *(entry for entry in sys.path if entry != str(here))]
    importlib.import_module("kit.judge").main()
