"""Create and change Projects, their members and granted folders, and Sessions."""

import os
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts import tokens
from apps.accounts.models import Token, User
from apps.accounts.users import Caller, create_user, is_superuser, require_staff
from apps.errors import Conflict, Forbidden, Invalid
from apps.ledger import events
from apps.projects import access, selection
from apps.projects.arguments import MemberArguments, ProjectArguments, ProjectChanges, SessionArguments, SessionChanges
from apps.projects.models import GrantedRoot, Membership, Project, Role, Session
from apps.projects.storage import private_paths
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import system


@transaction.atomic
def create_project(caller: Caller, arguments: ProjectArguments) -> Project:
    project = Project.objects.create(name=arguments.name)
    _add_first_owner(caller, project)
    if arguments.remote_runner_host_ids:
        selection.select(caller, project, arguments.remote_runner_host_ids)
    return project


@transaction.atomic
def change_project(caller: Caller, project: Project, changes: ProjectChanges) -> None:
    if changes.name is not None:
        access.require(caller, project, Role.OWNER)
        project.name = changes.name
        project.save(update_fields=["name"])
        events.append(project.id, project.id, "project.renamed", caller, name=project.name)
    if "remote_runner_host_ids" in changes.model_fields_set:
        selection.select(caller, project, changes.remote_runner_host_ids or [])


@transaction.atomic
def set_project_archived(caller: Caller, project: Project, archived: bool) -> None:
    """Archive a Project with its Sessions, or restore it with those that were archived that way."""
    access.require(caller, project, Role.OWNER)
    if archived and project.default_for_id:
        raise Conflict("default_project", "A default Project takes its owner's unfiled work, so it cannot be archived.")
    project.archived = archived
    if Project.objects.filter(pk=project.pk, archived=not archived).update(archived=archived):
        sessions = project.sessions.filter(Q(archived=False) if archived else Q(archived_with_project=True))
        sessions.update(archived=archived, archived_with_project=archived)
        events.append(project.id, project.id, "project.archived" if archived else "project.restored", caller)


@transaction.atomic
def invite(caller: Caller, project: Project, member: MemberArguments) -> str:
    """Make a user who is a member, and return their sign-in link. One who has never signed in gets a new link."""
    if not is_superuser(caller):
        raise Forbidden("staff_only", "Only a superuser may make a user.")
    user = User.objects.filter(username=member.user).first() or create_user(member.user, by=caller)
    links = user.tokens.filter(purpose=Token.Purpose.SIGN_IN)
    is_in_use = user.last_login or user.has_usable_password() or user.tokens.count() > links.count()
    if (
        is_in_use
        or user.is_staff
        or not user.is_active
        or Membership.objects.filter(user=user).exclude(project=project)
    ):
        raise Conflict("user_exists", f"{user.username} has an account already. Give them a role under Members.")
    set_role(caller, project, user, Role(member.role))
    links.filter(revoked_at=None).update(revoked_at=timezone.now())
    return tokens.sign_in_link(user)


@transaction.atomic
def set_role(caller: Caller, project: Project, user: User, role: Role | None) -> None:
    """Add a member, change their role, or with None remove them."""
    access.require(caller, project, Role.OWNER)
    Project.objects.select_for_update().get(pk=project.pk)  # or two owners could each remove the other
    if project.default_for_id == user.pk and user.is_active and role != Role.OWNER:
        raise Conflict("default_project", f"This is the default Project of {user.username}, who must stay its owner.")
    if role is None:
        project.memberships.filter(user=user).delete()
    else:
        Membership.objects.update_or_create(project=project, user=user, defaults={"role": role})
    if not project.memberships.filter(role=Role.OWNER).exists():
        raise Conflict("last_owner", "A Project needs an owner. Make someone else an owner first.")
    events.append(project.id, project.id, "member.changed", caller, user=user.username, role=role)
    events.announce(project.id, events.ACCESS, "member.changed")


def check_root(path: str) -> str:
    folder = Path(path)
    if not folder.is_absolute() or not os.path.isdir(folder):  # noqa: PTH112 - Path's own raises where it may not look
        raise Invalid("invalid_root", f"{path} is not the full path of a folder on the server.")
    if folder.resolve().is_relative_to(settings.HOME):
        raise Invalid("invalid_root", f"{path} lies in the server's own data directory.")
    if folder.resolve() == Path("/") or paths.lies_in(str(folder.resolve()), system.KERNEL):
        raise Invalid("invalid_root", f"{path} cannot be granted. Name a folder of data or code.")
    return str(folder.resolve())


@transaction.atomic
def grant_root(caller: Caller, project: Project, path: str, *, read_only: bool = False) -> GrantedRoot:
    """Grant a folder to a Project. Granting it again changes whether it is read-only."""
    require_staff(caller, "grant folders on the server")
    folder = check_root(path)
    if not read_only:
        private_paths.require_unwatched(folder, project.id)
    terms = {"read_only": read_only, "links": paths.route(path)[:-1]}
    known = GrantedRoot.objects.filter(project=project, path=folder, read_only=read_only).exists()
    root = GrantedRoot.objects.update_or_create(project=project, path=folder, defaults=terms)[0]
    if not known:
        events.append(project.id, project.id, "root.granted", caller, path=root.path, read_only=read_only)
    return root


@transaction.atomic
def withdraw_root(caller: Caller, root: GrantedRoot) -> None:
    require_staff(caller, "grant folders on the server")
    events.append(root.project_id, root.project_id, "root.withdrawn", caller, path=root.path)
    root.delete()


@transaction.atomic
def create_session(caller: Caller, project: Project, arguments: SessionArguments) -> Session:
    access.require(caller, project, Role.EDITOR)
    _require_unarchived(project)
    session = Session.objects.create(project=project, title=arguments.title)
    events.append(project.id, session.id, "session.created", caller, title=session.title)
    if arguments.remote_runner_host_ids is not None:
        selection.select(caller, session, arguments.remote_runner_host_ids)
    return session


@transaction.atomic
def change_session(caller: Caller, session: Session, changes: SessionChanges) -> None:
    if changes.title is not None:
        access.require(caller, session.project, Role.EDITOR)
        session.title = changes.title
        session.save(update_fields=["title"])
        events.append(session.project_id, session.id, "session.retitled", caller, title=session.title)
    if "remote_runner_host_ids" in changes.model_fields_set:
        selection.select(caller, session, changes.remote_runner_host_ids)


@transaction.atomic
def set_archived(caller: Caller, session: Session, archived: bool) -> None:
    access.require(caller, session.project, Role.EDITOR)
    if not archived:
        _require_unarchived(session.project)
    session.archived = archived
    if Session.objects.filter(pk=session.pk, archived=not archived).update(archived=archived):
        events.append(session.project_id, session.id, "session.archived" if archived else "session.restored", caller)


def named_project(caller: Caller, project_id: str | None) -> Project:
    return access.get_project(caller, project_id) if project_id else default_session(caller).project


def named_session(caller: Caller, session_id: str | None, role: Role = Role.VIEWER) -> Session:
    return access.get_session(caller, session_id or default_session(caller).id, role)


def session_for_work(caller: Caller, session_id: str | None) -> Session:
    """The Session that new work goes into: the one named, or else the caller's default one."""
    session = named_session(caller, session_id, Role.EDITOR)
    if session.archived:
        _require_unarchived(session.project)
        raise Conflict("session_archived", f"The Session {session.title!r} is archived. Restore it, or name another.")
    return session


@transaction.atomic
def default_session(caller: Caller) -> Session:
    if caller.bounds:
        return access.get_session(caller, caller.bounds.session_id)
    if caller.token_project_id:
        project = access.get_project(caller, caller.token_project_id)
    else:
        project, new = Project.objects.get_or_create(
            default_for=caller.user, defaults={"name": f"{caller.user.username}'s work"}
        )
        if new:
            _add_first_owner(caller, project)
    session, new = Session.objects.get_or_create(project=project, is_default=True, defaults={"title": "Default"})
    if new:
        access.require(caller, project, Role.EDITOR)
        _require_unarchived(project)
        events.append(project.id, session.id, "session.created", caller, title=session.title)
    return session


def _require_unarchived(project: Project) -> None:
    if project.archived:
        raise Conflict("project_archived", f"The Project {project.name!r} is archived. An owner can restore it.")


def _add_first_owner(caller: Caller, project: Project) -> None:
    Membership.objects.create(project=project, user=caller.user, role=Role.OWNER)
    events.append(project.id, project.id, "project.created", caller, name=project.name)
    events.announce(project.id, events.ACCESS, "project.created")
