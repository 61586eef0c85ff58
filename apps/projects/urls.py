from django.urls import path

from apps.projects import runner_views, views
from apps.projects.files import views as files

urlpatterns = [
    path("projects/new", views.create_project, name="create-project"),
    path("projects/<slug:project_id>/sessions/new", views.create_session, name="create-session"),
    path("projects/<slug:project_id>/members", views.set_member, name="set-member"),
    path("projects/<slug:project_id>/invite", views.invite, name="invite"),
    path("projects/<slug:project_id>/rename", views.rename, name="rename-project"),
    path("projects/<slug:project_id>/webhook", views.set_webhook, name="set-webhook"),
    path("projects/<slug:project_id>/runners", runner_views.choose, name="choose-project-runners"),
    path("sessions/<slug:session_id>/runners", runner_views.choose, name="choose-session-runners"),
    path("sessions/<slug:session_id>/files/view", files.preview, name="session-file"),
    path("sessions/<slug:session_id>/files/download", files.download, name="download-file"),
    path("sessions/<slug:session_id>/files/edit", files.edit, name="edit-file"),
    path("sessions/<slug:session_id>/files/upload", files.upload, name="upload-files"),
]
