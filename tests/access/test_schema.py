"""Schemathesis against the OpenAPI schema, on PostgreSQL, which refuses more than SQLite does.

Random ids would get no further than a 404, and random bodies seldom past validation. So each request is also sent to
the things of a full Project, and each of its fields within a body that is otherwise right. Every request is undone.
"""

import json
import re
from urllib.parse import quote, unquote

import environ
import pytest
import schemathesis
from django.db import connections
from hypothesis import HealthCheck, given, settings

from tests import isolation
from tests.access import table
from tests.access.world import a_world, undone  # noqa: F401 - a fixture
from tests.programs import postgres_server

pytestmark = [pytest.mark.isolated(install=lambda: None), pytest.mark.slow]
EXAMPLES = 25  # of each operation, valid and invalid


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    with postgres_server() as database:
        url = environ.Env.db_url_config(database())
        connections.settings["default"].update(url, HOST=unquote(url["HOST"]), OPTIONS={})
        del connections["default"]
        yield


def requests_like(case, world):
    template = re.sub(r"{(\w+)}", r"<\1>", case.path[1:])
    real, body = world.url(template), None if isinstance(case.body, schemathesis.core.NotSet) else case.body
    yield quote(case.formatted_path, safe="/%", errors="replace"), body
    yield real, body
    if isinstance(body, dict):
        yield from ((real, world.fill(table.body_of(template)) | {name: value}) for name, value in body.items())


def without_waiting(fields):
    seconds = fields.get("waitSeconds") if isinstance(fields, dict) else None
    return fields | {"waitSeconds": 0} if re.fullmatch(r"[\d.e+]+", str(seconds)) else fields


def test_no_request_gets_a_server_error(world, sandboxed, api):
    isolation.require()
    assert connections["default"].vendor == "postgresql"
    schema = schemathesis.openapi.from_dict(api.get("/api/schema?format=json").json())
    api.raise_request_exception, errors, statuses = False, {}, []

    def send(case):
        query = without_waiting({name: value for name, value in (case.query or {}).items() if value is not None})
        for path, body in requests_like(case, world):
            content = body if isinstance(body, bytes) else json.dumps(without_waiting(body), default=str)
            with undone():
                reply = api.generic(case.method, path, content, "application/json", query_params=query)
            statuses.append(reply.status_code)
            if reply.status_code == 500:
                errors.setdefault(f"{case.operation.label}: {reply.exc_info[1]!r:.150}", (path, query, body))

    patient = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
    for operation in (result.ok() for result in schema.get_all_operations()):
        strategies = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
        patient(given(strategies[0] | strategies[1])(send))()
    print(f"{len(statuses)} requests, of which {sum(status < 300 for status in statuses)} succeeded")
    assert not errors, "\n".join(f"{what} from {request!r:.400}" for what, request in errors.items())
