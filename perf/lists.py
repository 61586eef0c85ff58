"""Whether lists slow down as a lab's past grows: `python -m perf.lists [--postgres]`. Exits with 1 if one does."""

import argparse
import contextlib
import functools
import tempfile
from pathlib import Path

import httpx

from perf.targets import finish, in_shell, medians, report
from tests.lab import Lab
from tests.programs import postgres_server

SMALL, LARGE, TARGET, CALLS = 1000, 100_000, 2, 15
LISTS = [
    "/",
    "/projects/{project}",
    "/sessions/{session}",
    "/tasks",
    "/tasks/{task}",
    "/experiments",
    "/experiments?status=running",
    "/projects/{project}/group?group={group}",
    "/api/tasks",
    "/api/experiments",
    "/api/experiments?project={project}",
    "/api/experiments?session={session}",
    "/api/experiments?status=succeeded",
    "/api/experiments?task={task}",
    "/api/experiments?group={group}",
    "/api/projects/{project}/events",
    "/api/projects/{project}/usage",
]


@contextlib.contextmanager
def a_lab(folder, experiments, **env):
    """Gives a function that fetches a list."""
    lab = Lab(folder / str(experiments), SCIENCEDISCOVERY_EMBEDDING_MODEL="off", **env)
    lab.run("project", "list")
    made = in_shell(lab, f"make({experiments})")
    with lab.up() as server, httpx.Client(base_url=server.url, headers=made["headers"], timeout=60) as http:
        yield lambda path: http.get(path.format_map(made)).raise_for_status()


def main(postgres):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        database = stack.enter_context(postgres_server()) if postgres else str
        labs = [stack.enter_context(a_lab(Path(folder), size, DATABASE_URL=database())) for size in (SMALL, LARGE)]
        for path in LISTS:
            small, large = medians([functools.partial(fetch, path) for fetch in labs], CALLS)
            line = f"{path}: {small:.0f} ms and {large:.0f} ms, {large / small:.2f} times (target {TARGET})"
            report(line, large <= TARGET * small)
    finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    main(parser.parse_args().postgres)
