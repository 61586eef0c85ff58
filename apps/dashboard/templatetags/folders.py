"""A folder on the server, as a link to its files."""

from pathlib import Path

from django import template
from django.utils.html import format_html

from apps.projects.files import browsing
from apps.projects.models import Session
from apps.runners.models import LOCAL

register = template.Library()


@register.simple_tag
def folder_link(session_id: str, path: str, runner: str = LOCAL) -> str:
    """Only a workspace has pages, so any other folder is shown as its path."""
    if (inside := in_workspace(path, session_id)) == path:
        return format_html("<code>{}</code>", path)
    address = browsing.url("session-files", session_id, runner, folder=inside)
    return format_html('<a href="{}">{}</a>', address, "The workspace" if inside == "." else f"{inside}/")


@register.filter
def in_workspace(path: str, session_id: str) -> str:
    workspace = Session(id=session_id).workspace
    return str(Path(path).relative_to(workspace)) if Path(path).is_relative_to(workspace) else path
