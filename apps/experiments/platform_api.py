from pydantic.alias_generators import to_camel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.rest import arguments, listing, operation, paged_together, reply
from apps.experiments import setups
from apps.experiments.arguments import CheckArguments, SetupArguments
from apps.experiments.standing import PlatformRecord, Platforms


class AllPlatforms(APIView):
    @listing("listPlatforms", PlatformRecord)
    def get(self, request: Request) -> Response:
        return paged_together(request, Platforms.of(caller_of(request)).platforms)


class OnePlatform(APIView):
    @operation("getPlatform", PlatformRecord)
    def get(self, request: Request, name: str) -> Response:
        return reply(PlatformRecord.of(caller_of(request), name))

    @operation("updatePlatform", PlatformRecord, takes=SetupArguments)
    def patch(self, request: Request, name: str) -> Response:
        setups.change(caller_of(request), name, arguments(request, SetupArguments), to_camel)
        return self.get(request, name)


class CheckPlatform(APIView):
    @operation("checkPlatform", PlatformRecord, takes=CheckArguments)
    def post(self, request: Request, name: str) -> Response:
        """Its `checks` say how that went."""
        setups.check(caller_of(request), name, arguments(request, CheckArguments).runner)
        return reply(PlatformRecord.of(caller_of(request), name))
