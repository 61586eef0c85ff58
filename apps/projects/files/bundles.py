"""The files of a page's upload form. static/uploads.js sends them end to end, with a list of their paths and sizes."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from django.http import HttpRequest
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from apps.accounts.users import Caller
from apps.errors import Invalid, TooLarge
from apps.projects.arguments import Upload
from apps.projects.models import Session
from apps.projects.storage import overwriting, uploads
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners.daemon.filesystem.transfer import ChunkReader
from apps.runners.daemon.wire import Files, Parcel

MAX_FILES, MAX_BYTES = 10_000, 2**30
LIMITS = {"files": MAX_FILES, "bytes": MAX_BYTES, "text": f"One upload may hold {MAX_FILES:,} files and 1 GiB."}
PROGRAMS = (b"#!", b"\x7fELF")  # a browser sends no permission bits, so these beginnings make a file executable


class Bundle:
    def __init__(self, request: HttpRequest) -> None:
        self._parts = request.FILES.getlist("files")
        listed = [(part.name or "", part.size or 0) for part in self._parts]
        sent_bytes = sum(size for _, size in listed)
        try:
            if manifest := request.POST.get("manifest"):
                listed = TypeAdapter(list[tuple[str, NonNegativeInt]]).validate_json(manifest)
        except ValidationError:
            raise Invalid("invalid_upload", "The upload's list of files cannot be read. Send it again.") from None
        if not listed:
            raise Invalid("invalid_upload", "Choose files, or a folder that holds some.")
        if len(listed) > MAX_FILES or sent_bytes > MAX_BYTES:
            raise TooLarge("upload_too_large", str(LIMITS["text"]))
        self.sizes = {relative_path(path): size for path, size in listed}
        if len(self.sizes) < len(listed):
            raise Invalid("invalid_upload", "Two of the files have the same name.")
        if sum(self.sizes.values()) != sent_bytes:
            raise Invalid("invalid_upload", "A file changed while it was being sent. Choose it again.")

    def contents(self) -> Iterator[tuple[str, Iterator[memoryview]]]:
        """Each path with its bytes. What is not read is skipped."""
        stream = ChunkReader(chunk for part in self._parts for chunk in part.chunks())
        for path, size in self.sizes.items():
            yield path, (pieces := stream.take(size))
            for _ in pieces:
                pass

    def store(
        self,
        caller: Caller,
        session: Session,
        targets: Mapping[str, str],
        *,
        overwrite: bool = False,
        modes: Mapping[str, int] = {},
    ) -> int:
        """Write the files that `targets` gives a path in the workspace. Returns how many were not there already."""
        files: Files = {}
        for path, pieces in self.contents():
            if path in targets:
                sha256, mode = _describe(pieces)
                files[targets[path]] = [sha256, modes.get(path, mode), self.sizes[path]]
        found = uploads.compare(session, files)
        found["other_mode"] = []  # ours is only a guess
        lacking = overwriting.to_send(files, found, "the server", overwrite=overwrite)
        chunks = (bytes(piece) for path, pieces in self.contents() if targets.get(path) in lacking for piece in pieces)
        upload = Upload.parse({"files": lacking, "keep": overwriting.to_keep(found, overwrite=overwrite)})
        uploads.receive(caller, session, upload, Parcel(sum(size for _, _, size in lacking.values()), chunks))
        return len(lacking)

    def below(self, folder: str) -> dict[str, str]:
        """The targets that put every file into a folder."""
        return {path: relative_path(str(PurePosixPath(folder, path))) for path in self.sizes}


def _describe(pieces: Iterator[memoryview]) -> tuple[str, int]:
    sha256, start = hashlib.sha256(), b""
    for piece in pieces:
        sha256.update(piece)
        start += piece[: 4 - len(start)]
    return sha256.hexdigest(), 0o755 if start.startswith(PROGRAMS) else 0o644
