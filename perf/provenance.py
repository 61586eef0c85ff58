"""What a snapshot adds to a submission, on a real server: `python -m perf.provenance`. It has no target."""

import statistics
import tempfile
import time
from pathlib import Path

from tests import sample
from tests.lab import Lab
from tests.repository import Repository

FILES = 2000


def submit(server, directory):
    """The milliseconds until it is answered."""
    began = time.perf_counter()
    reply = server.http.post("/api/experiments", json={"args": ["true"], "directory": directory}).raise_for_status()
    seconds = time.perf_counter() - began
    while not server.http.post("/api/wait", json={"ids": [reply.json()["experiment"]["id"]]}).json()["done"]:
        pass
    return 1000 * seconds


def main(folder):
    with Lab(folder).up() as server:
        submit(server, "empty")
        sources = {f"src/m{n // 40}/f{n}.py": f"value = {n}\n" * 800 for n in range(FILES)}
        (repo := Repository(next(folder.glob("home/workspaces/*")) / "large", sources)).commit()
        print(f"The first submission in a checkout of {FILES:,} files: {submit(server, 'large'):.0f} ms")
        turns = [(submit(server, "large"), submit(server, "empty")) for _ in range(15)]
        same, empty = map(statistics.median, zip(*turns, strict=True))
        print(f"With nothing changed: {same:.0f} ms, against {empty:.0f} ms in an empty directory")
        edits = (sample.write(repo.path, {"src/m0/f0.py": str(n)}) or submit(server, "large") for n in range(5))
        print(f"After an edit: {statistics.median(edits):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary).resolve())
