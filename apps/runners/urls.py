from django.urls import path

from apps.runners import api, environment_api, views

_ENVIRONMENT = "api/runners/<str:id>/environments/<str:environment>"

urlpatterns = [
    path("settings/runners", views.runners, name="runners"),
    path("settings/runners/new", views.new_host, name="new-host"),
    path("settings/runners/runner.pyz", views.download_program, name="runner-program"),
    path("settings/runners/<slug:host_id>", views.edit_host, name="edit-host"),
    path("settings/runners/<slug:host_id>/steer", views.steer_host, name="steer-host"),
    path("settings/runners/<slug:runner>/sharing", views.edit_sharing, name="edit-sharing"),
    path("api/package-sources", environment_api.PackageSources.as_view()),
    path("api/remote-hosts", api.Hosts.as_view()),
    path("api/remote-hosts/<str:id>", api.OneHost.as_view()),
    path("api/remote-hosts/<str:id>/credentials", api.HostCredentials.as_view()),
    path("api/remote-hosts/<str:id>/probe", api.Probe.as_view()),
    path("api/remote-hosts/<str:id>/trust-host-key", api.TrustHostKey.as_view()),
    path("api/runners", api.AllRunners.as_view()),
    path("api/runners/<str:id>/sharing", api.RunnerSharing.as_view()),
    path("api/runners/<str:id>/environments", environment_api.Environments.as_view()),
    path(_ENVIRONMENT, environment_api.OneEnvironment.as_view()),
    path(f"{_ENVIRONMENT}/cancel", environment_api.CancelBuild.as_view()),
    path(f"{_ENVIRONMENT}/install", environment_api.Install.as_view()),
    path(f"{_ENVIRONMENT}/uninstall", environment_api.Uninstall.as_view()),
    path(f"{_ENVIRONMENT}/revisions", environment_api.Revisions.as_view()),
    path(f"{_ENVIRONMENT}/revisions/<int:number>", environment_api.OneRevision.as_view()),
]
