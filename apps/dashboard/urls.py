from django.urls import path

from apps.dashboard import attention, environments, examples, files, finder, metrics, views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("healthz", views.healthz),
    path("metrics", metrics.Metrics.as_view()),
    path("settings/environments", environments.page, name="environments"),
    path("settings/environments/revisions/<slug:revision_id>", environments.revision, name="revision"),
    path("start", views.start_in_default_session, name="start-anywhere"),
    path("examples/campaign", examples.campaign, name="example-campaign"),
    path("examples/sweep", examples.sweep, name="example-sweep"),
    path("find", finder.page, name="find"),
    path("dismiss", attention.dismiss, name="dismiss"),
    path("sessions/<slug:session_id>/files", files.page, name="session-files"),
    path("sessions/<slug:session_id>/files/clone", files.clone, name="clone"),
    path("projects/<slug:project_id>", views.project, name="project"),
    path("sessions/<slug:session_id>", views.session, name="session"),
]
