from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest

from apps.accounts.models import User
from apps.errors import Forbidden, Invalid, NotFound
from apps.schemas import storable

OPERATOR = "admin"


@dataclass(frozen=True)
class Bounds:
    """The scope of one turn of an agent that we started. Within it, the agent has its Task's creator's rights."""

    project_id: str
    session_id: str
    task_id: str
    turn_id: str
    resolve: Callable[[str], Path]  # refuses a path outside the Task's file scope


@dataclass(frozen=True)
class Caller:
    """The user who asks for an action, and the limits of the credential that they used."""

    user: User
    # Whoever runs the CLI beside the data directory can read it anyway, so their paths are not confined.
    at_console: bool = False
    token_id: str | None = None
    bounds: Bounds | None = None
    experiment_mcp: bool = False
    # Set for an agent token, which has its user's role in this Project and none of the user's other rights.
    token_project_id: str | None = None
    # Set for an agent token without experimentMcp, and for the turns of every Task that comes from one.
    experiments_barred: bool = False
    may_administer: bool = True  # see Token.may_administer

    @property
    def rights_holder(self) -> User:
        """The user, for looking up their memberships or named-user grants, and for nothing else.

        A live page that reads its user only in this way is shared with others who have the same rights.
        """
        return getattr(self.user, "untracked", self.user)

    @property
    def only_project_id(self) -> str | None:
        """The Project to which an agent token or a turn's key is confined."""
        return self.bounds.project_id if self.bounds else self.token_project_id

    @property
    def turn_id(self) -> str | None:
        return self.bounds.turn_id if self.bounds else None


def caller_of(request: HttpRequest) -> Caller:
    if not isinstance(request.user, User):
        raise Forbidden("not_authenticated", "Sign in first.")
    credential = getattr(request, "auth", None)
    return credential if isinstance(credential, Caller) else Caller(request.user)


def operator() -> User:
    """The first superuser, as whom the local CLI acts. When we make it, it has no password until someone sets one."""
    defaults = {"is_staff": True, "is_superuser": True, "password": lambda: make_password(None)}
    first = User.objects.filter(is_superuser=True, is_active=True).order_by("id").first()
    return first or User.objects.get_or_create(username=OPERATOR, defaults=defaults)[0]


def console_caller() -> Caller:
    return Caller(operator(), at_console=True)


def user_named(name: str, *, active_only: bool = True) -> User:
    user = User.objects.filter(username=storable(name), is_active__in={True, active_only}).first()
    if user is None:
        raise NotFound("user_not_found", f"No active user is named {name!r}. `sciencediscovery user create` makes one.")
    return user


@transaction.atomic
def create_user(name: str, *, staff: bool = False, superuser: bool = False, by: Caller | None = None) -> User:
    user = User(username=name, is_staff=staff or superuser, is_superuser=superuser, password=make_password(None))
    try:
        user.full_clean()
    except ValidationError as error:
        raise Invalid("invalid_user", " ".join(error.messages)) from error
    user.save()
    user.record("user.created", by, staff=user.is_staff, superuser=superuser)
    return user


def is_staff(caller: Caller) -> bool:
    return caller.at_console or (caller.user.is_staff and not caller.token_project_id)


def is_superuser(caller: Caller) -> bool:
    return caller.at_console or (caller.user.is_superuser and not caller.token_project_id)


def is_allowed(caller: Caller, restricted: bool, allowed_users: Iterable[User]) -> bool:
    """Whether the caller may use a machine or a platform. An agent may run its work wherever its user may."""
    return not restricted or caller.at_console or caller.user.is_staff or caller.rights_holder in allowed_users


def require_staff(caller: Caller, to: str) -> None:
    if not is_staff(caller):
        raise Forbidden("staff_only", f"Only staff may {to}.")
