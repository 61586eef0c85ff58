from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.doors.rest import arguments, operation, reply
from apps.waiting import results


class Wait(APIView):
    @operation("wait", results.Outcomes, takes=results.Wanted)
    def post(self, request: Request) -> Response:
        """For experiments, campaign attempts and Tasks."""
        return reply(results.wait(caller_of(request), arguments(request, results.Wanted)))
