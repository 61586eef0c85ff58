"""Make Python import a side's copy wherever the user's shell would import the repo itself.

The copy goes after the standard library, so that a file such as src/types.py hides none of it. It goes before the
installed packages, so that an installed copy of the project is never what is measured.
"""

import os
import sys

_REPO, _COPY = os.environ.get("SCIENCEDISCOVERY_REPO"), os.environ.get("SCIENCEDISCOVERY_COPY")


def _in_copy(path: str) -> str:
    """A virtual environment in the repo has no counterpart in the copy, and so stays where it is."""
    if not (_REPO and _COPY and (path + "/").startswith(_REPO + "/")) or path.endswith("/site-packages"):
        return path
    moved = _COPY + path[len(_REPO) :]
    return moved if os.path.exists(moved) or os.path.exists(moved + ".py") else path


if _COPY:
    _own = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    _installed = [at for at, path in enumerate(sys.path) if path.endswith("-packages") and path not in _own]
    _at = min(_installed, default=len(sys.path))
    sys.path[:] = map(_in_copy, [*sys.path[:_at], _COPY, _COPY + "/src", *sys.path[_at:]])
    for _name, _finder in list(sys.modules.items()):
        if _name.startswith("__editable__") and hasattr(_finder, "MAPPING"):  # which setuptools installs
            _finder.MAPPING.update({package: _in_copy(path) for package, path in _finder.MAPPING.items()})
