"""The job that builds a revision: an exact copy of the one before it, and then the change."""

import re
import shlex
from collections.abc import Sequence

from apps.errors import Invalid
from apps.runners.arguments import PackageChange, Sources
from apps.runners.daemon.wire import Package

Commands = list[list[str]]

INTERPRETERS = {"python": ["python", "pip"], "r": ["r-base"]}
# How the machine itself reaches the outside.
INHERITED = [
    *(spell(name) for name in ("http_proxy", "https_proxy", "no_proxy") for spell in (str.lower, str.upper)),
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CONDA_SSL_VERIFY", "PIP_CERT", "PIP_INDEX_URL"),
]


class Recipe:
    def __init__(self, micromamba: str, prefix: str, language: str, sources: Sources) -> None:
        self._micromamba, self._prefix, self._language, self._sources = micromamba, prefix, language, sources

    def create(self, version: str | None, change: PackageChange) -> Commands:
        first, *rest = INTERPRETERS[self._language]
        base = [f"{first}={version}" if version else first, *rest]
        if change.manager == "pip" and change.packages:
            return [self._solve("create", base), self._pip_install(change.packages)]
        return [self._solve("create", [*base, *self._conda_names(change)])]

    def install(self, before: Sequence[Package], change: PackageChange) -> Commands:
        if change.manager == "pip":
            return [*self._copy(before), self._pip_install(change.packages)]
        return self._copy(before, then=self._solve("install", self._conda_names(change)))

    def uninstall(self, before: Sequence[Package], change: PackageChange) -> Commands:
        gone = [self._find(before, name, change.manager) for name in change.packages]
        kept = [package for package in before if package["manager"] == "conda" or package not in gone]
        conda = [package["name"] for package in gone if package["manager"] == "conda"]
        return self._copy(kept, then=self._conda("remove", "--no-prune-deps", *conda) if conda else None)

    def _copy(self, packages: Sequence[Package], then: list[str] | None = None) -> Commands:
        """pip's packages come last, since conda knows nothing of them."""
        conda = [package["source"] for package in packages if package["manager"] == "conda"]
        pip = [package["source"] for package in packages if package["manager"] == "pip"]
        # Only from a file does micromamba take a list as it is, with no solving.
        file = '"$TMPDIR/explicit.txt"'
        script = f'printf "%s\\n" @EXPLICIT "$@" > {file} && exec {shlex.join(self._conda("create"))} --file {file}'
        explicit = ["sh", "-c", script, "sh", *conda]
        commands = [explicit, then, self._pip_install(["--no-deps", *pip]) if pip else None]
        return [command for command in commands if command]

    def _find(self, packages: Sequence[Package], name: str, manager: str | None) -> Package:
        spellings = {_plain(name), *[_plain(f"r-{name}")] * (self._language == "r")}
        for package in sorted(packages, key=lambda package: package["manager"], reverse=True):
            if _plain(package["name"]) in spellings and manager in (None, package["manager"]):
                if package["name"] in INTERPRETERS[self._language]:
                    raise Invalid("package_needed", f"{name} is what this environment is made of. Delete it instead.")
                return package
        raise Invalid("package_not_installed", f"No package called {name!r} is installed. Give names with no version.")

    def _conda_names(self, change: PackageChange) -> list[str]:
        if self._language != "r" or change.manager:
            return change.packages
        return [spec if re.match("r-|bioconductor-", spec) else f"r-{spec.lower()}" for spec in change.packages]

    def _solve(self, action: str, specs: Sequence[str]) -> list[str]:
        channels = [word for channel in self._sources.conda_channels for word in ("--channel", channel)]
        return self._conda(action, "--override-channels", *channels, *specs)

    def _conda(self, action: str, *words: str) -> list[str]:
        return [self._micromamba, action, "--yes", "--no-rc", "--prefix", self._prefix, *words]

    def _pip_install(self, specs: Sequence[str]) -> list[str]:
        if self._language != "python":
            raise Invalid("invalid_arguments", "pip is for Python environments.")
        index = ["--index-url", url] if (url := self._sources.pip_index_url) else []
        return [f"{self._prefix}/bin/python", "-m", "pip", "install", "--disable-pip-version-check", *index, *specs]


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
