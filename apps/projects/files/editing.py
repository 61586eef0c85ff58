"""Save a text file that was edited in a page, unless it has changed since it was opened."""

import hashlib

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Conflict, Invalid, NotFound, TooLarge
from apps.projects.files.browsing import Workspace
from apps.projects.models import Session
from apps.projects.storage import workspace
from apps.web import textareas


def read(caller: Caller, session: Session, path: str) -> str | None:
    """A file's text, or None if there is no such file."""
    try:
        _, content = Workspace(caller, session).head(path, textareas.MAX_BYTES + 1)
    except NotFound:
        return None
    if (text := textareas.editable(content)) is None:
        raise Invalid("not_editable", textareas.RULE)
    return text


def version_of(text: str | None) -> str:
    return "" if text is None else hashlib.sha256(text.encode()).hexdigest()


@transaction.atomic
def save(caller: Caller, session: Session, path: str, typed: str, version: str) -> None:
    """`version` is that of the text which was opened. It is empty for a new file."""
    Session.objects.select_for_update(no_key=True).get(pk=session.pk)  # or two people could both pass the check
    current = read(caller, session, path)
    text = textareas.with_line_ends_of((current or "").encode(), typed)
    if len(text.encode()) > textareas.MAX_BYTES:
        raise TooLarge("file_too_large", textareas.RULE)
    if version_of(current) != version and text != current:
        what = "exists already" if not version else "was deleted" if current is None else "has changed"
        message = f"{path} {what}{' since you opened it' if version else ''}."
        raise Conflict("file_changed", message, current=current or "", version=version_of(current))
    workspace.write_files(caller, session, {path: text})
