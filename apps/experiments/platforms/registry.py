import functools
from importlib.metadata import entry_points

from apps.errors import NotFound
from apps.experiments.platforms import Platform
from apps.experiments.platforms.runner import RunnerPlatform

ENTRY_POINT = "sciencediscovery.platforms"


@functools.cache
def installed() -> dict[str, Platform]:
    return {**{entry.name: entry.load()() for entry in entry_points(group=ENTRY_POINT)}, "runner": RunnerPlatform()}


def get(name: str) -> Platform:
    if name not in installed():
        raise NotFound("platform_not_found", f"No platform is named {name!r}. There are: {', '.join(installed())}.")
    return installed()[name]
