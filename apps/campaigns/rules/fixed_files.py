"""Recognise a project's tests and benchmarks, with their configuration, by the usual names."""

import os
import re
from collections.abc import Collection

from apps.projects.storage.snapshot_rules import matcher

CODE = re.compile(
    r"\.(py|pyx|[ch](c|pp|xx)?|cuh?|cl|f|f[0-9]{2}|go|java|jl|kt|lua|m|[cm]?[jt]s|pl|r|rb|rs|scala|sh|sql|swift|zig)$",
    re.IGNORECASE,
)
TESTS = """tests test testdata __tests__ __snapshots__ test.* tests.py tests.c tests.rs test_* test-*
    *_test.* *_tests.* *.test.* *.spec.*"""
BENCHMARKS = "bench benches benchmark benchmarks bench.* bench_* benchmark.* benchmark_* *_bench.* *_benchmark.*"
# A candidate may not add these either: a new conftest.py can skip every test.
SETTINGS = "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg pyproject.toml"
_MAKE, _CMAKE = "Makefile makefile GNUmakefile *.mk", "CMakeLists.txt *.cmake"
_NODE = "package.json jest.config.* vitest.config.* .mocharc*"
# Where a command runs one of these programs, these files say what it runs.
SETTINGS_OF = {
    "make": f"{_MAKE} {_CMAKE}",
    "cargo": "Cargo.toml .cargo build.rs",
    "pip": "setup.py",
    "meson": "meson.build",
    "mvn": "pom.xml",
    "nox": "noxfile.py",
    **dict.fromkeys(["cmake", "ctest"], _CMAKE),
    **dict.fromkeys(["npm", "npx", "pnpm", "yarn"], _NODE),
}


def usual(files: Collection[str], words: list[str]) -> list[str]:
    """The patterns to fix, and the files that the commands' words name, unless those are all the code there is.

    The build's configuration is among them, since it decides what the test programs are made of.
    """
    tools = " ".join(SETTINGS_OF.get(part.rpartition("/")[2], "") for part in sorted(_parts(words)))
    patterns = _anywhere(f"{TESTS} {BENCHMARKS} {SETTINGS} {tools}")
    with_named = [*patterns, *named_in(files, words)]
    is_fixed = matcher(with_named)
    return with_named if any(CODE.search(path) and not is_fixed(path) for path in files) else patterns


def of_benchmark(files: Collection[str], bench: list[str]) -> list[str]:
    """As `usual`, for a comparison in which the tests may change."""
    named = named_in(files, bench)
    is_named = matcher(named)
    return [*_anywhere(BENCHMARKS), *(named if any(CODE.search(p) and not is_named(p) for p in files) else [])]


def named_in(files: Collection[str], argv: list[str]) -> list[str]:
    paths = {os.path.normpath(part.removeprefix("{candidate}/")) for part in _parts(argv)}
    return sorted(path for path in paths if path in files)


def _parts(argv: list[str]) -> set[str]:
    """A command's words and their parts, as in `--config=a.toml`, `a.py::test_one` or a shell's script."""
    return {part for word in argv for part in (word, *re.split(r"[\s=;&|<>]|::", word)) if part}


def _anywhere(names: str) -> list[str]:
    return [f"**/{name}" for name in dict.fromkeys(names.split())]
