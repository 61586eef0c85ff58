"""The CLI in this process, through either transport. Its HTTP requests go to Django's test client."""

import json
import sys

import httpx
import pytest
from django.test import Client

from apps.accounts import tokens
from sciencediscovery import startup
from sciencediscovery.cli import main, transport


class CommandLine:
    def __init__(self, patch, capture):
        self.patch, self.capture, self.client = patch, capture, Client()
        patch.setattr(startup, "prepare", lambda: None)
        patch.setattr(httpx.HTTPTransport, "handle_request", lambda _, request: self._serve(request))
        self.at_console()

    def at_console(self):
        self.patch.delenv("SCIENCEDISCOVERY_URL", raising=False)
        transport.transport.cache_clear()
        return self

    def on_laptop(self, user=None, token=None):
        self.patch.setenv("SCIENCEDISCOVERY_URL", "http://localhost")
        self.patch.setenv("SCIENCEDISCOVERY_TOKEN", token or tokens.issue(user)[1])
        transport.transport.cache_clear()
        return self

    def text(self, *arguments, code=0):
        self.patch.setattr(sys, "argv", ["sciencediscovery", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main.main()
        printed = self.capture.readouterr().out
        assert code in (None, ended.value.code or 0), printed
        return printed

    def run(self, *arguments, code=0):
        return json.loads(self.text(*arguments, code=code))

    def _serve(self, request):
        headers = {name: value for name, value in request.headers.items() if not name.startswith("content-")}
        kind, path = request.headers.get("content-type", ""), request.url.raw_path.decode()
        reply = self.client.generic(request.method, path, request.read(), kind, headers=headers)
        return httpx.Response(reply.status_code, headers=dict(reply.headers), content=b"".join(reply))
