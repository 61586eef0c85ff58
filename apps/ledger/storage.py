import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from django.core.files.storage import FileSystemStorage


class AtomicFileStorage(FileSystemStorage):
    """For names that follow from the content: a file is whole or absent, and saving it twice is harmless."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: IO[bytes]) -> str:
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".draft-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                content.seek(0)
                shutil.copyfileobj(content, file)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)
        return name
