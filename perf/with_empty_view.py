"""The web process with one more route, which authenticates and does nothing: the yardstick for a write."""

from sciencediscovery.asgi import application

# isort: split
from django.urls import path
from rest_framework.response import Response
from rest_framework.views import APIView

from sciencediscovery.urls import urlpatterns

__all__ = ["application"]


class Empty(APIView):
    def post(self, request):
        return Response({})


urlpatterns.insert(0, path("empty", Empty.as_view()))
