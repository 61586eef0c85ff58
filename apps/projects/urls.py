from django.urls import path

from apps.projects import runner_views, views

urlpatterns = [
    path("projects/new", views.create_project, name="create-project"),
    path("projects/<slug:project_id>/sessions/new", views.create_session, name="create-session"),
    path("projects/<slug:project_id>/members", views.set_member, name="set-member"),
    path("projects/<slug:project_id>/webhook", views.set_webhook, name="set-webhook"),
    path("projects/<slug:project_id>/runners", runner_views.choose, name="choose-project-runners"),
    path("sessions/<slug:session_id>/runners", runner_views.choose, name="choose-session-runners"),
    path("sessions/<slug:session_id>/files", runner_views.files, name="session-files"),
]
