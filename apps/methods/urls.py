from django.urls import path

from apps.methods import api, authorization_views, endpoint, views

urlpatterns = [
    path("task-backend", endpoint.task_backend),
    path("task-backend/evidence/<slug:artifact_id>", endpoint.fetch),
    path("scopes", views.scope_list, name="scopes"),
    path("scopes/new", views.create, name="new-scope"),
    path("scopes/<slug:scope_id>", views.scope_page, name="scope"),
    path("scopes/<slug:scope_id>/jobs/<slug:job_id>/cancel", views.cancel_job, name="scope-job-cancel"),
    path("scopes/<slug:scope_id>/roll-back", views.roll_back, name="scope-roll-back"),
    path("artifacts/<slug:artifact_id>", views.evidence_page, name="scope-evidence"),
    path("authorizations/<slug:authorization_id>", authorization_views.page, name="authorization"),
    path("authorizations/<slug:authorization_id>/grant", authorization_views.grant, name="authorization-grant"),
    path("authorizations/<slug:authorization_id>/refuse", authorization_views.refuse, name="authorization-refuse"),
    path("authorizations/<slug:authorization_id>/again", authorization_views.ask_again, name="authorization-again"),
    path("api/scopes", api.Scopes.as_view()),
    path("api/scopes/<slug:id>", api.OneScope.as_view()),
    path("api/scopes/<slug:id>/tokens", api.Tokens.as_view()),
    path("api/scopes/<slug:id>/ledger", api.Ledger.as_view()),
    path("api/scopes/<slug:id>/jobs", api.Jobs.as_view()),
    path("api/scopes/<slug:id>/jobs/<slug:job>/cancel", api.CancelJob.as_view()),
    path("api/scopes/<slug:id>/roll-back", api.RollBack.as_view()),
    path("api/scopes/<slug:id>/authorizations", api.Authorizations.as_view()),
    path("api/authorizations/<slug:id>/grant", api.Grant.as_view()),
    path("api/authorizations/<slug:id>/refuse", api.Refuse.as_view()),
    path("api/artifacts/<slug:id>", api.Evidence.as_view(), name="scope-evidence-file"),
]
