from django.urls import path

from apps.benchmarks import api, views

urlpatterns = [
    path("benchmarks", views.catalogue_page, name="packs"),
    path("benchmark-folders", views.change_folders, name="pack-folders"),
    path("benchmarks/<slug:pack_id>", views.pack_page, name="pack"),
    path("benchmarks/<slug:pack_id>/start", views.start, name="pack-start"),
    path("dispatch-jobs/<slug:job_id>", views.job_page, name="dispatch-job"),
    path("dispatch-jobs/<slug:job_id>/files/<slug:sha256>", views.download, name="dispatch-file"),
    path("api/benchmarks", api.Packs.as_view()),
    path("api/benchmarks/<slug:pack>", api.OnePack.as_view()),
    path("api/benchmarks/<slug:pack>/results", api.PackResults.as_view()),
    path("api/benchmark-campaigns", api.PackCampaigns.as_view()),
    path("api/benchmark-runs", api.PackRuns.as_view()),
    path("api/benchmark-folders", api.Folders.as_view()),
    path("api/dispatch-jobs", api.Jobs.as_view()),
    path("api/dispatch-jobs/<slug:id>", api.OneJob.as_view()),
    path("api/dispatch-jobs/<slug:id>/dispatch", api.Dispatch.as_view()),
    path("api/dispatch-jobs/<slug:id>/bind", api.Bind.as_view()),
    path("api/dispatch-jobs/<slug:id>/records", api.Records.as_view()),
    path("api/dispatch-jobs/<slug:id>/files/<slug:sha256>", api.JobFile.as_view()),
]
