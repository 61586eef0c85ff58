from django.urls import path

from apps.projects import api, upload_api, views, workspace_api

urlpatterns = [
    path("projects/new", views.create_project, name="create-project"),
    path("projects/<slug:project_id>/sessions/new", views.create_session, name="create-session"),
    path("projects/<slug:project_id>/members", views.set_member, name="set-member"),
    path("projects/<slug:project_id>/webhook", views.set_webhook, name="set-webhook"),
    path("sessions/<slug:session_id>/archive", views.set_archived, {"archived": True}, name="archive-session"),
    path("sessions/<slug:session_id>/restore", views.set_archived, {"archived": False}, name="restore-session"),
    path("api/projects", api.Projects.as_view()),
    path("api/projects/<slug:id>", api.OneProject.as_view()),
    path("api/projects/<slug:id>/events", api.ProjectEvents.as_view()),
    path("api/projects/<slug:id>/members", api.Members.as_view()),
    path("api/projects/<slug:id>/members/<str:user>", api.OneMember.as_view()),
    path("api/projects/<slug:id>/sessions", api.Sessions.as_view()),
    path("api/projects/<slug:id>/webhook", api.ProjectWebhook.as_view()),
    path("api/sessions/<slug:id>", api.OneSession.as_view()),
    path("api/sessions/<slug:id>/archive", api.ArchiveSession.as_view()),
    path("api/sessions/<slug:id>/restore", api.RestoreSession.as_view()),
    path("api/sessions/<slug:id>/files", api.SessionFiles.as_view()),
    path("api/sessions/<slug:id>/pull", workspace_api.Pull.as_view()),
    path("api/sessions/<slug:id>/push", workspace_api.Push.as_view()),
    path("api/sessions/<slug:id>/syncs", workspace_api.Syncs.as_view()),
    path("api/sessions/<slug:id>/workspace", upload_api.Listing.as_view()),
    path("api/sessions/<slug:id>/workspace/compare", upload_api.Compare.as_view()),
    path("api/sessions/<slug:id>/workspace/download", upload_api.DownloadFiles.as_view(), name="download-file"),
    path("api/sessions/<slug:id>/workspace/upload", upload_api.UploadFiles.as_view()),
    path("api/default-session", upload_api.DefaultSession.as_view()),
    path("api/syncs/<slug:id>", workspace_api.OneSync.as_view()),
    path("api/runners/<str:id>/workspaces", workspace_api.Workspaces.as_view()),
    path("api/runners/<str:id>/workspaces/<slug:session>", workspace_api.OneWorkspace.as_view()),
]
