from django.urls import path

from apps.agents import preference_views, views

urlpatterns = [
    path("tasks", views.tasks, name="tasks"),
    path("tasks/<slug:task_id>", views.task, name="task"),
    path("tasks/<slug:task_id>/receipts/<int:receipt_id>", views.receipt_evidence, name="receipt-evidence"),
    path("sessions/<slug:session_id>/tasks/new", views.new_task, name="new-task"),
    path("projects/<slug:project_id>/agents/new", views.new_profile, name="new-profile"),
    path("agents/<slug:profile_id>", views.profile, name="profile"),
    path("projects/<slug:project_id>/settings", preference_views.save, name="save-project-settings"),
    path("sessions/<slug:session_id>/settings", preference_views.save, name="save-session-settings"),
]
