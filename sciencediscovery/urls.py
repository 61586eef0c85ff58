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
    *(
        path("", include(f"apps.{app}.urls"))
        for app in (
            "accounts",
            "runners",
            "projects",
            "agents",
            "knowledge",
            "campaigns",
            "experiments",
            *["benchmarks"] * apps.is_installed("apps.benchmarks"),
            "methods",
            "api",
            "dashboard",
        )
    ),
]
handler404 = "apps.web.pages.not_found"
handler500 = "apps.web.pages.server_error"
