from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns.arguments import ScaffoldArguments
from apps.campaigns.setup import starter
from apps.campaigns.setup.starter import Scaffolded
from apps.projects import organise
from apps.projects.storage import workspace


def scaffold(caller: Caller, arguments: ScaffoldArguments) -> Scaffolded:
    session = organise.session_for_work(caller, arguments.session)
    return starter.write(settings.BUNDLED, workspace.resolve(caller, session, arguments.directory))
