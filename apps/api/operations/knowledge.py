"""A Project's library."""

from apps.api.declare import operation
from apps.knowledge import arguments
from apps.schemas import Arguments

DOCUMENT = "projects/<project>/documents/<document>"


@operation("GET projects/<project>/documents", command="knowledge list")
class ListDocuments(Arguments):
    """The current version of each document."""


@operation("POST projects/<project>/documents", status=201, upload="form", unparsed=True)
class AddDocument(arguments.AddArguments):
    """Add Markdown, text or PDF. One of the same name becomes an earlier version. The same again changes nothing."""


@operation(f"GET {DOCUMENT}")
class GetDocument(Arguments):
    """One version of a document."""


@operation(f"GET {DOCUMENT}/content")
class DownloadDocument(Arguments):
    """Its bytes."""


@operation(f"DELETE {DOCUMENT}", status=204, command="knowledge remove DOCUMENT")
class RemoveDocument(Arguments):
    """Take a document out of the search. Its bytes stay, since results may cite them."""


@operation("POST projects/<project>/library/search", read_only=True, command="knowledge search QUERY")
class SearchLibrary(arguments.SearchArguments):
    """Search the library for yourself. A campaign's own search also records what was found."""
