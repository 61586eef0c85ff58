from django.urls import path

from apps.runners import views

urlpatterns = [
    path("settings/runners", views.runners, name="runners"),
    path("settings/runners/new", views.new_host, name="new-host"),
    path("settings/runners/runner.pyz", views.download_program, name="runner-program"),
    path("settings/runners/<slug:host_id>", views.edit_host, name="edit-host"),
    path("settings/runners/<slug:runner>/sharing", views.edit_sharing, name="edit-sharing"),
]
