from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns import starter
from apps.campaigns.arguments import ScaffoldArguments
from apps.campaigns.starter import Scaffolded
from apps.projects import organise, workspace


def scaffold(caller: Caller, arguments: ScaffoldArguments) -> Scaffolded:
    session = organise.session_for_work(caller, arguments.session)
    return starter.write(settings.BUNDLED, workspace.resolve(caller, session, arguments.directory))
