from channels.routing import ProtocolTypeRouter, URLRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.urls import get_resolver

from sciencediscovery.startup import choose_settings

choose_settings()
http = get_asgi_application()
get_resolver().check()  # import every view now, so that the first request is as quick as the rest

# These need the models loaded.
from apps.dashboard.consumers import websocket_routes  # noqa: E402
from apps.ledger import queue  # noqa: E402
from sciencediscovery import guards  # noqa: E402

queue.load()
application = ProtocolTypeRouter(
    {
        "http": guards.large_bodies_need_a_user(guards.bodies_need_room(http)),
        "websocket": guards.own_pages_only(CookieMiddleware(URLRouter(websocket_routes))),
    }
)
