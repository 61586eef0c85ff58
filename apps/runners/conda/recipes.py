"""The job that builds a revision: an exact copy of the one before it, and then the change."""

import re
import shlex
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from apps.errors import Invalid
from apps.runners.arguments import PackageChange, Sources
from apps.runners.conda.micromamba import PROGRAM
from apps.runners.daemon.wire import JobCommand, Package

Commands = list[JobCommand]

CACHE = "cache"
INTERPRETERS = {"python": ["python", "pip"], "r": ["r-base"]}
# The machine's own proxy, certificate and index settings, which a build inherits.
INHERITED = [
    *(spell(name) for name in ("http_proxy", "https_proxy", "no_proxy") for spell in (str.lower, str.upper)),
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CONDA_SSL_VERIFY", "PIP_CERT", "PIP_INDEX_URL"),
]


class Recipe:
    """The commands of one build. pip runs packages' own code, so it may write nothing that other environments use."""

    def __init__(self, root: str, folder: str, prefix: str, language: str, sources: Sources) -> None:
        self._micromamba, self._prefix, self._language, self._sources = f"{root}/{PROGRAM}", prefix, language, sources
        self._conda_cache, self._pip_cache = f"{root}/{CACHE}", f"{folder}/pip-cache"
        self.folders = [prefix.rpartition("/")[0], self._conda_cache, self._pip_cache]
        named = [urlsplit(source) for source in (*sources.conda_channels, sources.pip_index_url)]
        # pip's index is a folder of links to the files, which lie beside it.
        self.mirrors = [unquote(url.path).removesuffix("/simple") for url in named if url.scheme == "file"]
        self.variables = {"MAMBA_ROOT_PREFIX": self._conda_cache, "PIP_CACHE_DIR": self._pip_cache}

    def create(self, version: str | None, change: PackageChange) -> Commands:
        first, *rest = INTERPRETERS[self._language]
        base = [f"{first}={version}" if version else first, *rest]
        if change.manager == "pip" and change.packages:
            return [self._solve("create", base), self._pip_install(change.packages)]
        return [self._solve("create", [*base, *self._conda_names(change)])]

    def install(self, before: Sequence[Package], change: PackageChange) -> Commands:
        if change.manager == "pip":
            return [*self._copy(before), self._pip_install(["--upgrade", *change.packages])]
        names = {_plain(re.split(r"[\[<>=!~]", spec)[0]) for spec in change.packages}
        kept = [package for package in before if package["manager"] == "conda" or _plain(package["name"]) not in names]
        return self._copy(kept, then=self._solve("install", self._conda_names(change)))

    def uninstall(self, before: Sequence[Package], change: PackageChange) -> Commands:
        gone = [package for name in change.packages for package in self._find(before, name, change.manager)]
        kept = [package for package in before if package["manager"] == "conda" or package not in gone]
        conda = [package["name"] for package in gone if package["manager"] == "conda"]
        return self._copy(kept, then=self._conda("remove", "--no-prune-deps", *conda) if conda else None)

    def _copy(self, packages: Sequence[Package], then: JobCommand | None = None) -> Commands:
        """Recreate exactly these packages. pip's come last, since conda knows nothing of them."""
        conda = [package["source"] for package in packages if package["manager"] == "conda"]
        pip = [package["source"] for package in packages if package["manager"] == "pip"]
        # Only from a file does micromamba take a list as it is, with no solving.
        file, explicit = '"$TMPDIR/explicit.txt"', self._conda("create", "--always-copy")
        script = f'printf "%s\\n" @EXPLICIT "$@" > {file} && exec {shlex.join(explicit["argv"])} --file {file}'
        explicit["argv"] = ["sh", "-c", script, "sh", *conda]
        commands = [explicit, then, self._pip_install(["--no-deps", *pip]) if pip else None]
        return [command for command in commands if command]

    def _find(self, packages: Sequence[Package], name: str, manager: str | None) -> list[Package]:
        """The installed packages of this name: two, where pip has installed its own over conda's."""
        named = [package for package in packages if _is_called(package["name"], name, self._language)]
        found = [package for package in named if manager in (None, package["manager"])]
        if not found:
            raise Invalid(
                "package_not_installed", f"No package called {name!r} is installed. Give names with no version."
            )
        if found[0]["name"] in INTERPRETERS[self._language]:
            raise Invalid("package_needed", f"{name} is what this environment is made of. Delete it instead.")
        return found

    def _conda_names(self, change: PackageChange) -> list[str]:
        if self._language != "r" or change.manager:
            return change.packages
        return [spec if re.match("r-|bioconductor-", spec) else f"r-{spec.lower()}" for spec in change.packages]

    def _solve(self, action: str, specs: Sequence[str]) -> JobCommand:
        channels = [word for channel in self._sources.conda_channels for word in ("--channel", channel)]
        # Through a hard link, one environment could change the cache's file, and so every other's.
        return self._conda(action, "--always-copy", "--override-channels", *channels, *specs)

    def _conda(self, action: str, *words: str) -> JobCommand:
        argv = [self._micromamba, action, "--yes", "--no-rc", "--prefix", self._prefix, *words]
        return JobCommand(argv=argv, writes=[self._conda_cache])

    def _pip_install(self, specs: Sequence[str]) -> JobCommand:
        if self._language != "python":
            raise Invalid("invalid_arguments", "pip is for Python environments.")
        index = ["--index-url", url] if (url := self._sources.pip_index_url) else []
        argv = [f"{self._prefix}/bin/python", "-m", "pip", "install", "--disable-pip-version-check", *index, *specs]
        return JobCommand(argv=argv, writes=[self._pip_cache])


def removed_unasked(
    before: Sequence[Package], after: Sequence[Package], asked: Sequence[str], language: str
) -> list[str]:
    """The packages that an uninstall removed unasked, since conda also removes a package's dependents."""
    gone = {package["name"] for package in before} - {package["name"] for package in after}
    return sorted(name for name in gone if not any(_is_called(name, typed, language) for typed in asked))


def _is_called(name: str, typed: str, language: str) -> bool:
    return _plain(name) == _plain(typed) or (language == "r" and _plain(name) == _plain(f"r-{typed}"))


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
