"""A file that came in a form, from a page or a program."""

from collections.abc import Mapping

from django.core.files.uploadedfile import UploadedFile

from apps.accounts.users import Caller
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.knowledge.models import Document
from apps.knowledge.rules import reading
from apps.projects.models import Project


def add(caller: Caller, project: Project, file: "UploadedFile[bytes]", fields: Mapping[str, object]) -> Document:
    if "name" not in fields:
        reading.require_name(file.name or "")
    arguments = AddArguments.parse({"name": file.name, **fields})
    reading.require_size(arguments.name, file.size or 0)
    return library.add(caller, project, arguments, file.read())
