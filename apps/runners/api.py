from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.rest import arguments, listing, operation, paged, paged_together, reply
from apps.runners import access, catalog, sharing
from apps.runners.arguments import Credentials, HostChanges, NewHost, SharingChanges, Trust
from apps.runners.documents import RunnerRecord, Runners, SharingRecord, describing
from apps.runners.models import Host


class AllRunners(APIView):
    @listing("listRunners", RunnerRecord)
    def get(self, request: Request) -> Response:
        """`local`, and the catalog."""
        return paged_together(request, Runners.of(caller_of(request)).runners)


class RunnerSharing(APIView):
    @operation("updateSharing", SharingRecord, takes=SharingChanges)
    def patch(self, request: Request, id: str) -> Response:
        """Of `local`, or of a machine in the catalog."""
        caller = caller_of(request)
        access.require_keeper(caller, sharing.KEEPING)
        changed = sharing.change(caller, access.usable_runner(caller, id), arguments(request, SharingChanges))
        return reply(SharingRecord.of(changed))


class Hosts(APIView):
    @listing("listRemoteHosts", RunnerRecord)
    def get(self, request: Request) -> Response:
        return paged(request, access.hosts(), describing(caller_of(request)))

    @operation("registerRemoteHost", RunnerRecord, takes=NewHost, status=201)
    def post(self, request: Request) -> Response:
        """Store it and probe it. Its `state` says how that went."""
        return _card(request, catalog.register(caller_of(request), arguments(request, NewHost)), 201)


class OneHost(APIView):
    @operation("getRemoteHost", RunnerRecord)
    def get(self, request: Request, id: str) -> Response:
        return _card(request, access.get_host(id))

    @operation("updateRemoteHost", RunnerRecord, takes=HostChanges)
    def patch(self, request: Request, id: str) -> Response:
        host = access.get_host(id)
        catalog.change(caller_of(request), host, arguments(request, HostChanges))
        return _card(request, host)

    @operation("deleteRemoteHost", status=204)
    def delete(self, request: Request, id: str) -> Response:
        catalog.delete(caller_of(request), access.get_host(id))
        return Response(status=204)


class Probe(APIView):
    @operation("probeRemoteHost", RunnerRecord)
    def post(self, request: Request, id: str) -> Response:
        """Connect afresh. 409 for a host key that is not trusted, 503 for any other failure."""
        host = access.get_host(id)
        catalog.probe(caller_of(request), host)
        return _card(request, host)


class TrustHostKey(APIView):
    @operation("trustHostKey", RunnerRecord, takes=Trust)
    def post(self, request: Request, id: str) -> Response:
        host = access.get_host(id)
        catalog.trust_host_key(caller_of(request), host, arguments(request, Trust).fingerprint)
        return _card(request, host)


class HostCredentials(APIView):
    @operation("setCredentials", RunnerRecord, takes=Credentials)
    def put(self, request: Request, id: str) -> Response:
        """Those that are left out stay as they are."""
        host = access.get_host(id)
        catalog.change(caller_of(request), host, HostChanges(), arguments(request, Credentials))
        return _card(request, host)


def _card(request: Request, host: Host, status: int = 200) -> Response:
    return reply(RunnerRecord.of(caller_of(request), host), status)
