from django.urls import path

from apps.agents import api, profile_api, views

urlpatterns = [
    path("tasks", views.tasks, name="tasks"),
    path("tasks/<slug:task_id>", views.task, name="task"),
    path("tasks/<slug:task_id>/steer", views.steer_task, name="steer-task"),
    path("tasks/<slug:task_id>/receipts/<int:receipt_id>", views.receipt_evidence, name="receipt-evidence"),
    path("sessions/<slug:session_id>/tasks/new", views.new_task, name="new-task"),
    path("projects/<slug:project_id>/agents/new", views.new_profile, name="new-profile"),
    path("projects/<slug:project_id>/reopen", views.reopen, name="reopen"),
    path("agents/<slug:profile_id>", views.profile, name="profile"),
    path("api/projects/<slug:id>/agents", profile_api.Profiles.as_view()),
    path("api/projects/<slug:id>/agents/export", profile_api.Export.as_view()),
    path("api/projects/<slug:id>/agents/import", profile_api.Import.as_view()),
    path("api/projects/<slug:id>/agents/<slug:agent>", profile_api.OneProfile.as_view()),
    path("api/projects/<slug:id>/reopen", api.Reopen.as_view()),
    path("api/sessions/<slug:id>/tasks", api.SessionTasks.as_view()),
    path("api/tasks", api.Tasks.as_view()),
    path("api/tasks/<slug:id>", api.OneTask.as_view()),
    path("api/tasks/<slug:id>/activities", api.Activities.as_view()),
    path("api/tasks/<slug:id>/cancel", api.Cancel.as_view()),
    path("api/tasks/<slug:id>/close", api.CloseResident.as_view()),
    path("api/tasks/<slug:id>/finish", api.Finish.as_view()),
    path("api/tasks/<slug:id>/notifications", api.Notifications.as_view()),
    path("api/tasks/<slug:id>/pause", api.Pause.as_view()),
    path("api/tasks/<slug:id>/receipts", api.Receipts.as_view()),
    path("api/tasks/<slug:id>/resume", api.Resume.as_view()),
    path("api/tasks/<slug:id>/turns", api.Turns.as_view()),
    path("api/tasks/<slug:id>/wait", api.Wait.as_view()),
]
