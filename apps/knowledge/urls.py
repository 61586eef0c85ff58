from django.urls import path

from apps.knowledge import views

_DOCUMENT = "projects/<slug:project_id>/documents/<slug:document_id>"

urlpatterns = [
    path("projects/<slug:project_id>/library", views.library_page, name="library"),
    path("projects/<slug:project_id>/documents", views.add, name="add-documents"),
    path(_DOCUMENT, views.document, name="document"),
    path(f"{_DOCUMENT}/passages/<int:number>", views.passage, name="passage"),
    path(f"{_DOCUMENT}/remove", views.remove, name="remove-document"),
]
