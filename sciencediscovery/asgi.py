from channels.routing import ProtocolTypeRouter, URLRouter
from channels.security.websocket import AllowedHostsOriginValidator
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.urls import get_resolver

from sciencediscovery.startup import choose_settings

choose_settings()
http = get_asgi_application()
get_resolver().check()  # import every view now, so that the first request is as quick as the rest

from apps.dashboard.consumers import websocket_routes  # noqa: E402 - it needs the models loaded

application = ProtocolTypeRouter(
    {"http": http, "websocket": AllowedHostsOriginValidator(CookieMiddleware(URLRouter(websocket_routes)))}
)
