"""Move files between the evidence store and a folder on a Runner. They are streamed, and checked by their hashes."""

import hashlib

from apps.ledger import evidence
from apps.projects.storage.snapshot import Entry, Manifest
from apps.runners.daemon.filesystem.transfer import ChunkReader
from apps.runners.daemon.wire import Files, Parcel
from apps.runners.transport import connect

OWN_FOLDER = ".sciencediscovery"  # for what the server puts in a folder where jobs run


def fetch(runner: str, root: str, files: Files) -> Manifest:
    """Store the files of a listing. One that has changed since it was listed is left out."""
    if not files:
        return {}
    parcel = connect(runner).send(root, files)
    stream = ChunkReader(parcel.chunks)
    with evidence.batch() as batch:
        stored = [name for name, (sha256, _, size) in files.items() if batch.add_if_intact(sha256, stream.take(size))]
        for _ in parcel.chunks:  # its sender learns here that it is over
            pass
    return {name: Entry(*files[name]) for name in stored}


def put(runner: str, root: str, manifest: Manifest) -> None:
    """Write the files that are not there already. The manifest has no links."""
    there = connect(runner)
    present = there.hashes(root, list(manifest), max((entry.size for entry in manifest.values()), default=0))
    files = {name: list(entry) for name, entry in manifest.items() if present.get(name, [""])[0] != entry.sha256}
    if files:
        chunks = evidence.chunks([manifest[name].sha256 for name in files])
        if there.receive(root, files, [], Parcel(sum(manifest[name].size for name in files), chunks)):
            raise OSError("the files were damaged on the way")


def own_folder(runner: str, directory: str) -> str:
    """Make the server's folder in a directory on a Runner. Git ignores all that it holds."""
    folder, rule = f"{directory}/{OWN_FOLDER}", b"*\n"
    files = {".gitignore": [hashlib.sha256(rule).hexdigest(), 0o644, len(rule)]}
    connect(runner).receive(folder, files, [], Parcel(len(rule), iter([rule])))
    return folder
