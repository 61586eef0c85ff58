from django.urls import path

from apps.knowledge import api, views

_DOCUMENT = "projects/<slug:project_id>/documents/<slug:document_id>"

urlpatterns = [
    path("projects/<slug:project_id>/library", views.library_page, name="library"),
    path("projects/<slug:project_id>/documents", views.add, name="add-documents"),
    path(_DOCUMENT, views.document, name="document"),
    path(f"{_DOCUMENT}/passages/<int:number>", views.passage, name="passage"),
    path(f"{_DOCUMENT}/remove", views.remove, name="remove-document"),
    path("api/projects/<slug:id>/documents", api.Documents.as_view()),
    path("api/projects/<slug:id>/documents/<slug:document>", api.OneDocument.as_view()),
    path("api/projects/<slug:id>/documents/<slug:document>/content", api.Content.as_view(), name="document-content"),
    path("api/projects/<slug:id>/library/search", api.Search.as_view()),
]
