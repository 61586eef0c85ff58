"""What decides whether two people see the same page."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.contrib.sessions.models import Session
from django.utils import timezone

from apps.accounts.models import User
from apps.experiments.models import Setup
from apps.projects.models import Membership, Project
from apps.runners.models import Host


class Rights(NamedTuple):
    is_staff: bool
    is_superuser: bool
    has_usable_password: bool
    roles: frozenset[tuple[str, str]]  # in each Project that they may see. A superuser's is "" where they are no member
    named_for: frozenset[tuple[str, str]]  # the machines and platforms that list them as an allowed user


class Access(NamedTuple):
    user: User
    rights: Rights


def current(signed_in: Mapping[str, User]) -> dict[str, Access]:
    """Check sessions again, given by their keys, in a fixed number of queries. Those that have ended are left out."""
    ids = {user.pk for user in signed_in.values()}
    open_sessions = Session.objects.filter(pk__in=signed_in, expire_date__gt=timezone.now())
    users = {user.pk: user for user in User.objects.filter(pk__in=ids, is_active=True)}
    roles, named_for = defaultdict[int, dict[str, str]](dict), defaultdict[int, set[tuple[str, str]]](set)
    if superusers := [user.pk for user in users.values() if user.is_superuser]:
        everywhere = dict.fromkeys(Project.objects.values_list("pk", flat=True), "")
        roles.update({user_id: everywhere.copy() for user_id in superusers})
    for user_id, project_id, role in Membership.objects.filter(user__in=ids).values_list("user", "project", "role"):
        roles[user_id][project_id] = role
    for model in (Host, Setup):
        for user_id, row_id in model.objects.filter(allowed_users__in=ids).values_list("allowed_users", "pk"):
            named_for[user_id].add((model.__name__, str(row_id)))

    def access_of(user: User) -> Access:
        flags = (user.is_staff, user.is_superuser, user.has_usable_password())
        return Access(user, Rights(*flags, frozenset(roles[user.pk].items()), frozenset(named_for[user.pk])))

    return {
        key: access_of(user)
        for key in open_sessions.values_list("pk", flat=True)
        if (user := users.get(signed_in[key].pk)) and user.password == signed_in[key].password
    }


class TrackedUser:
    """Stands for a user during a render, and notes whether it read anything about them besides their `Rights`.

    If it did not, the HTML is the same for all who have those rights. Access checks use `Caller.rights_holder`.
    """

    NOT_PERSONAL = ("is_active", "is_anonymous", "is_authenticated", "is_staff", "is_superuser", "has_usable_password")

    def __init__(self, user: User) -> None:
        self.untracked, self.was_identified = user, False

    @property  # type: ignore[misc]
    def __class__(self) -> type[User]:  # type: ignore[override]
        return User

    def __getattr__(self, name: str) -> Any:
        return getattr(self.untracked if name in self.NOT_PERSONAL else self._identified(), name)

    def __eq__(self, other: object) -> bool:
        return self._identified() == other

    def __hash__(self) -> int:
        return hash(self._identified())

    def __str__(self) -> str:
        return str(self._identified())

    def _identified(self) -> User:
        self.was_identified = True
        return self.untracked
