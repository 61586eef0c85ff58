from django.urls import path

from apps.experiments import platform_views, run_views, views

urlpatterns = [
    path("experiments", views.experiments, name="experiments"),
    path("experiments/<slug:experiment_id>", views.experiment, name="experiment"),
    path("experiments/<slug:experiment_id>/answers/<int:event_id>", views.answer, name="platform-answer"),
    path("experiments/<slug:experiment_id>/rerun", run_views.run_again, name="rerun"),
    path("experiments/<slug:experiment_id>/log", views.log, name="experiment-log"),
    path("platforms", platform_views.platforms, name="platforms"),
    path("platforms/<str:name>", platform_views.configure, name="configure-platform"),
    path("platforms/<str:name>/check", platform_views.check, name="check-platform"),
    path("projects/<slug:project_id>/usage", views.project_usage, name="usage"),
    path("projects/<slug:project_id>/experiment-policy", views.set_policy, name="set-policy"),
    path("sessions/<slug:session_id>/experiments/new", views.new_experiment, name="new-experiment"),
]
