"""confine.py MEMORY_MIB FILE_MIB WORD...: become `python WORD...`, under limits that it cannot raise again."""

import os
import resource
import sys

if __name__ == "__main__":
    memory, file, *words = sys.argv[1:]
    for limit, mib in {resource.RLIMIT_AS: memory, resource.RLIMIT_FSIZE: file, resource.RLIMIT_CORE: "0"}.items():
        resource.setrlimit(limit, (int(mib) * 2**20,) * 2)
    # Threads and their arenas take address space by the core, which would make the limit depend on the machine.
    few = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    os.execve(sys.executable, [sys.executable, *words], {**few, **os.environ})
