from django.urls import path

from apps.runners import api, environment_api

_ENVIRONMENT = "api/runners/<str:id>/environments/<str:environment>"

urlpatterns = [
    path("api/package-sources", environment_api.PackageSources.as_view()),
    path("api/remote-hosts", api.Hosts.as_view()),
    path("api/remote-hosts/<str:id>", api.OneHost.as_view()),
    path("api/remote-hosts/<str:id>/credentials", api.HostCredentials.as_view()),
    path("api/remote-hosts/<str:id>/probe", api.Probe.as_view()),
    path("api/remote-hosts/<str:id>/trust-host-key", api.TrustHostKey.as_view()),
    path("api/runners", api.AllRunners.as_view()),
    path("api/runners/<str:id>/environments", environment_api.Environments.as_view()),
    path(_ENVIRONMENT, environment_api.OneEnvironment.as_view()),
    path(f"{_ENVIRONMENT}/cancel", environment_api.CancelBuild.as_view()),
    path(f"{_ENVIRONMENT}/install", environment_api.Install.as_view()),
    path(f"{_ENVIRONMENT}/uninstall", environment_api.Uninstall.as_view()),
    path(f"{_ENVIRONMENT}/revisions", environment_api.Revisions.as_view()),
    path(f"{_ENVIRONMENT}/revisions/<int:number>", environment_api.OneRevision.as_view()),
]
