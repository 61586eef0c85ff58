"""A run's stored files may lie in a folder that a campaign has held out since. Nothing gives those back."""

from collections.abc import Collection

from apps.projects.models import PrivatePath
from apps.projects.storage import private_paths
from apps.projects.storage.snapshot import Manifest
from apps.runners.daemon.filesystem import paths


def without(files: Manifest, folders: Collection[str]) -> Manifest:
    """The files, less those that are held out below any of the folders that they were taken from."""
    secrets = PrivatePath.objects.filter(kind=PrivatePath.Kind.SECRET)
    closed = private_paths.around(secrets, folders) | private_paths.within(secrets, folders)
    if not closed:
        return files
    return {
        path: entry
        for path, entry in files.items()
        if not any(paths.lies_in(f"{folder}/{path}", closed) for folder in folders)
    }
