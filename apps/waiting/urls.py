from django.urls import path

from apps.waiting import api

urlpatterns = [path("api/wait", api.Wait.as_view())]
