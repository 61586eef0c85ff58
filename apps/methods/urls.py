from django.urls import path

from apps.methods import authorization_views, views
from apps.methods.protocol import endpoint

urlpatterns = [
    path("task-backend", endpoint.task_backend),
    path("task-backend/evidence/<slug:artifact_id>", endpoint.fetch),
    path("scopes", views.scope_list, name="scopes"),
    path("scopes/new", views.create, name="new-scope"),
    path("scopes/<slug:scope_id>", views.scope_page, name="scope"),
    path("scopes/<slug:scope_id>/tokens", views.renew_tokens, name="renew-scope-tokens"),
    path("artifacts/<slug:artifact_id>", views.evidence_page, name="scope-evidence"),
    path("authorizations/<slug:authorization_id>", authorization_views.page, name="authorization"),
    path("authorizations/<slug:authorization_id>/again", authorization_views.ask_again, name="authorization-again"),
]
