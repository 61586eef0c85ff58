"""Tell a directory's code from the data, results and keys that lie beside it. No file is read, and Git is not run."""

import fnmatch
import functools
import itertools
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from apps.projects.storage.snapshot_rules import is_litter

MAX_FILE_BYTES = 2**24
MAX_OTHER_BYTES = 2**20  # of an untracked file that is no source
MAX_IN_FOLDER = 5000  # names in the tree of an untracked folder. One with more holds data
MAX_NAMES = 100_000

_SOURCE = re.compile(
    r".*\.(py[xi]?|pxd|ipynb|sh|bash|sbatch|slurm|r|jl|m|c|cc|cpp|cuh?|h|hpp|f|f90|rs|go|java|scala|js|ts|lua|pl|sql|"
    r"smk|nf|stan|cmake|mk)|(make|docker|snake)file|cmakelists\.txt|requirements.*\.txt|"
    r"\.(gitignore|gitattributes|gitmodules|python-version)",
    re.IGNORECASE,
)
_SETTINGS = re.compile(r".*\.(ya?ml|toml|ini|cfg|conf|gin|lock)|.*(conf|param|setting).*\.json", re.IGNORECASE)
_RESULT = re.compile(
    r".*\.(pt|pth|ckpt|safetensors|onnx|log|out|err)|events\.out\.tfevents\..*|core(\.\d+)?", re.IGNORECASE
)
_KEYS = re.compile(
    r"\.env(rc|\.(?!example|sample|template).*)?|.*\.(env|pem|key|p12|pfx)|id_(rsa|dsa|ecdsa|ed25519)|"
    r"\.(netrc|pypirc|npmrc|git-credentials)|(.*[._-])?(secrets?|credentials?|token|api[_-]?keys?)"
    r"(\.(json|ya?ml|toml|txt|ini|cfg))?",
    re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s'"`=:,;|&<>()\[\]]+|>""")
_BEFORE_AN_OUTPUT = re.compile(r">|tee|-o|--?.*(out|log|save|result).*")

Stamps = dict[str, list[int]]  # by path: the change time, the size and the inode


class TooManyNames(Exception):
    pass


@functools.lru_cache(maxsize=2**16)
def is_source(path: str) -> bool:
    return bool(_SOURCE.fullmatch(path.rpartition("/")[2]))


def is_settings(path: str) -> bool:
    return bool(_SETTINGS.fullmatch(path))


@functools.lru_cache(maxsize=2**16)
def holds_keys(path: str) -> bool:
    return bool(_KEYS.fullmatch(path.rpartition("/")[2]))


def named_in(args: Sequence[str], directory: str) -> set[str]:
    """The words of a command that may be files in the directory which it reads."""
    words = [word for argument in args for word in _WORD.findall(argument)]
    read = (word for before, word in itertools.pairwise(["", *words]) if not _BEFORE_AN_OUTPUT.fullmatch(before))
    paths = {os.path.normpath(word.removeprefix(f"{directory}/")) for word in read if len(word) < 1000}
    return {path for path in paths if not path.startswith(("/", "../", "-"))}


@dataclass
class Survey:
    """One walk of a directory. Git has the last word on the `code` that it finds."""

    root: str
    known: Collection[str]  # files that are tracked, or were code before
    known_folders: Collection[str]  # that hold those
    closed: Collection[str]  # paths that are ignored, or not to be looked at
    named: Collection[str]  # by the command
    declared: Sequence[str]  # patterns of inputs and outputs
    is_result: Callable[[float], bool]  # of the change time of an untracked file: whether a job may have written it

    code: Stamps = field(default_factory=dict)
    other: list[str] = field(default_factory=list)  # the uppermost of the rest
    too_large: list[str] = field(default_factory=list)  # among those: what would have been code
    keys: list[str] = field(default_factory=list)
    names: int = 0

    def run(self) -> "Survey":
        self._walk("")
        return self

    def _walk(self, folder: str) -> int:
        """Gives the number of names in the folder's tree, without those of folders that are left out."""
        limit = MAX_NAMES if not folder or folder in self.known_folders else MAX_IN_FOLDER
        try:
            with os.scandir(f"{self.root}/{folder}") as listing:
                entries = list(itertools.islice(listing, limit + 1))
        except OSError:
            if not folder:
                raise
            self.other.append(folder)
            return 0
        is_environment = folder and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
        count, before, prefix = len(entries), (len(self.code), len(self.other)), folder and f"{folder}/"
        self.names += count
        if self.names > MAX_NAMES:
            raise TooManyNames
        if count <= limit and not is_environment:
            files = [entry for entry in entries if not entry.is_dir(follow_symlinks=False)]
            self._sort_files(prefix, files)
            for entry in entries:
                if count <= limit and entry.is_dir(follow_symlinks=False):
                    count += self._enter(prefix + entry.name, entry.name)
        if folder and (count > limit or is_environment):
            while len(self.code) > before[0]:
                self.code.popitem()
            self.other[before[1] :] = [folder]
            self.too_large += [] if is_environment else [folder]
            return 0
        return count

    def _enter(self, path: str, name: str) -> int:
        is_hidden = name.startswith(".") or name == "node_modules"
        if self._is_closed(path, name) or path.count("/") > 30 or (is_hidden and path not in self.known_folders):
            self.other.append(path)
            return 0
        return self._walk(path)

    def _sort_files(self, prefix: str, entries: Iterable[os.DirEntry[str]]) -> None:
        has_code, has_results, new_settings = not prefix, False, Stamps()
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            kind = self._kind(path := prefix + entry.name, entry.name, status)
            stamp = [status.st_ctime_ns, status.st_size, status.st_ino]
            has_code, has_results = has_code or kind == "code", has_results or kind == "result"
            if kind in ("code", "settings"):
                (self.code if kind == "code" else new_settings)[path] = stamp
            else:
                self.other.append(path)
        if has_results and not has_code:  # such as the hparams.yaml beside a run's checkpoints
            self.other += new_settings
        else:
            self.code |= new_settings

    def _kind(self, path: str, name: str, status: os.stat_result) -> str:
        if self._is_closed(path, name) or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return "other"
        if holds_keys(name):
            self.keys.append(path)
            return "other"
        source = is_source(name)
        if not source and any(self._is_declared_by(path, pattern) for pattern in self.declared):
            return "result"
        if source or path in self.known:
            self.too_large += [path] if status.st_size > MAX_FILE_BYTES else []
            return "code" if status.st_size <= MAX_FILE_BYTES else "other"
        if _RESULT.fullmatch(name):
            return "result"
        if name.startswith("."):
            return "other"
        if path not in self.named and self.is_result(status.st_ctime):
            return "settings" if is_settings(path) and status.st_size <= MAX_OTHER_BYTES else "result"
        return "code" if status.st_size <= MAX_OTHER_BYTES else "other"

    def _is_declared_by(self, path: str, pattern: str) -> bool:
        """A wildcard takes no file away from the code: `*.json` is seldom meant for a tracked settings file."""
        if f"{path}/".startswith(f"{pattern}/"):
            return True
        is_as_deep = "**" in pattern or path.count("/") == pattern.count("/")
        return is_as_deep and path not in self.known and fnmatch.fnmatchcase(path, pattern.replace("**/", "*"))

    def _is_closed(self, path: str, name: str) -> bool:
        return is_litter(name) or path in self.closed or name.encode(errors="replace").decode() != name
