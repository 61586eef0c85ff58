from django.urls import path

from apps.campaigns import candidate_views, views

urlpatterns = [
    path("campaigns", views.campaigns, name="campaigns"),
    path("sessions/<slug:session_id>/optimize", views.optimize_repo, name="optimize"),
    path("sessions/<slug:session_id>/campaigns/new", views.new_campaign, name="new-campaign"),
    path("campaigns/<slug:campaign_id>", views.campaign_page, name="campaign"),
    path("campaigns/<slug:campaign_id>/candidate", candidate_views.page, name="new-candidate"),
    path("campaigns/<slug:campaign_id>/diff", views.diff, name="campaign-diff"),
    path("campaigns/<slug:campaign_id>/branch", views.branch, name="campaign-branch"),
    path("campaigns/<slug:campaign_id>/progress", views.progress, name="campaign-progress"),
    path("campaigns/<slug:campaign_id>/attempts/<slug:attempt_id>", views.attempt_details, name="attempt"),
    path("campaigns/<slug:campaign_id>/attempts/<slug:attempt_id>/steps", views.attempt_steps, name="attempt-steps"),
]
