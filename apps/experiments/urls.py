from django.urls import path

from apps.experiments import api, command_api, views

urlpatterns = [
    path("experiments", views.experiments, name="experiments"),
    path("experiments/<slug:experiment_id>", views.experiment, name="experiment"),
    path("experiments/<slug:experiment_id>/answers/<int:event_id>", views.answer, name="platform-answer"),
    path("experiments/<slug:experiment_id>/steer", views.steer, name="steer-experiment"),
    path("projects/<slug:project_id>/sweep", views.sweep, name="sweep"),
    path("projects/<slug:project_id>/experiment-policy", views.set_policy, name="set-policy"),
    path("sessions/<slug:session_id>/experiments/new", views.new_experiment, name="new-experiment"),
    path("api/commands/<slug:id>", command_api.OneCommand.as_view()),
    path("api/commands/<slug:id>/cancel", command_api.CancelCommand.as_view()),
    path("api/sessions/<slug:id>/commands", command_api.Commands.as_view()),
    path("api/experiments", api.Experiments.as_view()),
    path("api/experiments/<slug:id>", api.OneExperiment.as_view()),
    path("api/experiments/<slug:id>/abandon", api.Abandon.as_view()),
    path("api/experiments/<slug:id>/cancel", api.Cancel.as_view()),
    path("api/experiments/<slug:id>/events", api.ExperimentEvents.as_view()),
    path("api/experiments/<slug:id>/log", api.ExperimentLog.as_view()),
    path("api/projects/<slug:id>/experiment-policy", api.ProjectPolicy.as_view()),
    path("api/projects/<slug:id>/experiments.csv", api.GroupCsv.as_view(), name="sweep-csv"),
    path("api/projects/<slug:id>/usage", api.Usage.as_view()),
    path("api/tasks/<slug:id>/experiments/batch", api.SubmitBatch.as_view()),
    path("api/tasks/<slug:id>/experiments/register", api.Register.as_view()),
]
