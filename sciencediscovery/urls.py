from django.apps import apps
from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView

admin.autodiscover()  # here and not at start-up, which every CLI command pays for
admin.site.site_header = admin.site.site_title = "ScienceDiscovery admin"

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/schema", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs", login_required(SpectacularSwaggerView.as_view()), name="api-docs"),
    path("", include("apps.accounts.urls")),
    path("", include("apps.runners.urls")),
    path("", include("apps.projects.urls")),
    path("", include("apps.agents.urls")),
    path("", include("apps.knowledge.urls")),
    path("", include("apps.campaigns.urls")),
    path("", include("apps.experiments.urls")),
    path("", include("apps.sweeps.urls")),
    *([path("", include("apps.benchmarks.urls"))] if apps.is_installed("apps.benchmarks") else []),
    path("", include("apps.methods.urls")),
    path("", include("apps.api.urls")),
    path("", include("apps.dashboard.urls")),
]
handler404 = "apps.web.pages.not_found"
handler500 = "apps.web.pages.server_error"
