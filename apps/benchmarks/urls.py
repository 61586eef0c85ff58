from django.urls import path

from apps.benchmarks import views

urlpatterns = [
    path("benchmarks", views.catalogue_page, name="packs"),
    path("benchmark-folders", views.change_folders, name="pack-folders"),
    path("benchmarks/<slug:pack_id>", views.pack_page, name="pack"),
    path("benchmarks/<slug:pack_id>/start", views.start, name="pack-start"),
    path("dispatch-jobs/<slug:job_id>", views.job_page, name="dispatch-job"),
]
