from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.users import caller_of
from apps.knowledge import embedding, library, search, uploads
from apps.knowledge.arguments import SearchArguments
from apps.knowledge.models import Document
from apps.knowledge.rules import reading
from apps.knowledge.schemas import DocumentRecord
from apps.projects.access import get_project, may
from apps.projects.models import Role
from apps.web.pages import form_values, refusal_as_message

SHOWN, HITS, PASSAGES = 50, 10, 100


@require_GET
def library_page(request: HttpRequest, project_id: str) -> HttpResponse:
    project, found = get_project(caller_of(request), project_id), None
    method = request.GET.get("method", "hybrid")
    if request.GET.get("query", "").strip():
        with refusal_as_message(request):
            given = SearchArguments.parse({"query": request.GET["query"], "relevance_method": method})
            found = search.search(project, given.query, given.relevance_method, HITS)
    page = Paginator(library.documents_of(project).order_by("-shelf", "name"), SHOWN).get_page(request.GET.get("page"))
    context = {
        "project": project,
        "found": found,
        "method": method,
        "methods": ["hybrid", "lexical", "semantic"],
        "page": page,
        "documents": list(map(DocumentRecord.of, page)),
        "lack": embedding.why_unavailable() or embedding.problem(),
        "endings": ",".join(reading.FORMS),
        "may_edit": may(caller_of(request), project, Role.EDITOR),
    }
    return render(request, "knowledge/library.html", context)


@require_POST
def add(request: HttpRequest, project_id: str) -> HttpResponse:
    """Add the uploaded files. A refused file does not stop the others."""
    caller = caller_of(request)
    project, fields, added = get_project(caller, project_id, Role.EDITOR), form_values(request), []
    for file in request.FILES.getlist("files"):
        with refusal_as_message(request):
            added.append(uploads.add(caller, project, file.name or "", file.size or 0, file.chunks(), fields))
    if added:
        messages.success(request, f"In the library: {', '.join(f'{one} (version {one.version})' for one in added)}.")
    return redirect("library", project.id)


@require_GET
def document(request: HttpRequest, project_id: str, document_id: str) -> HttpResponse:
    project = get_project(caller_of(request), project_id)
    document = library.get_document(project, document_id)
    context = {
        "project": project,
        "document": document,
        "page": Paginator(document.passages.all(), PASSAGES).get_page(request.GET.get("page")),
        "versions": Document.objects.filter(shelf=document.shelf, name=document.name).exclude(pk=document.pk)[:SHOWN],
        "may_remove": document.current and document.project_id and may(caller_of(request), project, Role.EDITOR),
    }
    return render(request, "knowledge/document.html", context)


@require_GET
def passage(request: HttpRequest, project_id: str, document_id: str, number: int) -> HttpResponse:
    project = get_project(caller_of(request), project_id)
    url = reverse("document", args=[project.id, library.get_document(project, document_id).id])
    return redirect(f"{url}?page={(number - 1) // PASSAGES + 1}#passage-{number}")


@require_POST
def remove(request: HttpRequest, project_id: str, document_id: str) -> HttpResponse:
    project = get_project(caller_of(request), project_id)
    with refusal_as_message(request):
        library.remove(caller_of(request), project, library.get_document(project, document_id))
    return redirect("library", project.id)
