from django.urls import path

from apps.dashboard import views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("healthz", views.healthz),
    path("start", views.start_in_default_session, name="start-anywhere"),
    path("projects/<slug:project_id>", views.project, name="project"),
    path("sessions/<slug:session_id>", views.session, name="session"),
]
