from django.urls import include, path

from apps.campaigns import api, views

_page = [
    path("report", views.download_report, name="campaign-report"),
    path("patch", views.download_patch, name="campaign-patch"),
    path("evidence", views.download_evidence, name="campaign-evidence"),
    path("progress", views.progress, name="campaign-progress"),
    path("attempts/<slug:attempt_id>", views.attempt_details, name="attempt"),
    path("attempts/<slug:attempt_id>/steps", views.attempt_steps, name="attempt-steps"),
    *(
        path(name, views.act, {"action": name}, name=f"campaign-{name}")
        for name in ("round", "final", "check", "resume", "auto")
    ),
]
_api = [
    path("rounds", api.Rounds.as_view()),
    path("final", api.Final.as_view()),
    path("check", api.Check.as_view()),
    path("knowledge", api.Knowledge.as_view()),
    path("auto", api.Auto.as_view()),
    path("export", api.Export.as_view()),
    path("patch", api.PatchFile.as_view()),
    path("evidence", api.Archive.as_view()),
    path("resume", api.Resume.as_view()),
    path("recover", api.Recover.as_view()),
    path("report", api.Report.as_view()),
    path("attempts", api.Attempts.as_view()),
    path("attempts/<slug:attempt>/steps", api.Steps.as_view()),
]
urlpatterns = [
    path("sessions/<slug:session_id>/campaigns/new", views.new_campaign, name="new-campaign"),
    path("campaigns/<slug:campaign_id>", views.campaign_page, name="campaign"),
    path("campaigns/<slug:campaign_id>/", include(_page)),
    path("api/campaigns", api.Campaigns.as_view()),
    path("api/campaigns/scaffold", api.Scaffold.as_view()),
    path("api/campaigns/<slug:id>", api.OneCampaign.as_view()),
    path("api/campaigns/<slug:id>/", include(_api)),
    path("api/runs", api.Runs.as_view()),
    path("api/runs/<slug:id>", api.OneRun.as_view()),
]
