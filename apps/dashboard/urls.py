from django.urls import path

from apps.dashboard import environments, metrics, views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("healthz", views.healthz),
    path("metrics", metrics.Metrics.as_view()),
    path("settings/environments", environments.page, name="environments"),
    path("settings/environments/revisions/<slug:revision_id>", environments.revision, name="revision"),
    path("start", views.start_in_default_session, name="start-anywhere"),
    path("projects/<slug:project_id>", views.project, name="project"),
    path("sessions/<slug:session_id>", views.session, name="session"),
]
