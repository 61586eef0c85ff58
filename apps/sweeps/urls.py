from django.urls import path

from apps.sweeps import views

urlpatterns = [
    path("projects/<slug:project_id>/group", views.group, name="group"),
    path("projects/<slug:project_id>/sweep", views.group, name="sweep"),  # a group's address in release 0.1.0
    path("sweeps/<slug:sweep_id>", views.sweep, name="sweep-page"),
    path("sessions/<slug:session_id>/sweeps/new", views.new_sweep, name="new-sweep"),
]
