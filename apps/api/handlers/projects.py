from apps.accounts.users import user_named
from apps.api.calls import Call, Page
from apps.api.operations import projects as ops
from apps.errors import NotFound
from apps.ledger.events import EventRecord
from apps.ledger.models import Event
from apps.projects import access, organise, webhooks
from apps.projects.models import Project, Role, Session
from apps.projects.schemas import MemberRecord, ProjectRecord, SessionEntry, SessionRecord, WebhookRecord
from apps.projects.storage import private_paths

WITH_MACHINES = ("choices__host", "project__choices__host")


def list_projects(call: Call[ops.ListProjects]) -> Page[ProjectRecord]:
    return Page(access.visible_projects(call.caller).prefetch_related("roots", "choices__host"), ProjectRecord.of)


def create_project(call: Call[ops.CreateProject]) -> ProjectRecord:
    return ProjectRecord.of(organise.create_project(call.caller, call.arguments))


def get_project(call: Call[ops.GetProject], project: Project) -> ProjectRecord:
    return ProjectRecord.of(project)


def update_project(call: Call[ops.UpdateProject], project: Project) -> ProjectRecord:
    organise.change_project(call.caller, project, call.arguments)
    return ProjectRecord.of(project)


def archive_project(call: Call[ops.ArchiveProject], project: Project) -> ProjectRecord:
    organise.set_project_archived(call.caller, project, True)
    return ProjectRecord.of(project)


def restore_project(call: Call[ops.RestoreProject], project: Project) -> ProjectRecord:
    organise.set_project_archived(call.caller, project, False)
    return ProjectRecord.of(project)


def list_members(call: Call[ops.ListMembers], project: Project) -> Page[MemberRecord]:
    return Page(project.memberships.select_related("user"), MemberRecord.of)


def set_member(call: Call[ops.SetMember], project: Project) -> MemberRecord:
    member = MemberRecord(user=call.arguments.user, role=Role(call.arguments.role))
    organise.set_role(call.caller, project, user_named(member.user), member.role)
    return member


def remove_member(call: Call[ops.RemoveMember], project: Project, user: str) -> None:
    organise.set_role(call.caller, project, user_named(user, active_only=False), None)


def grant_folder(call: Call[ops.GrantFolder], project: Project) -> ProjectRecord:
    organise.grant_root(call.caller, project, call.arguments.folder, read_only=call.arguments.read_only)
    return ProjectRecord.of(project)


def withdraw_folder(call: Call[ops.WithdrawFolder], project: Project) -> ProjectRecord:
    if not (root := project.roots.filter(path=call.arguments.folder).first()):
        raise NotFound("root_not_found", f"{call.arguments.folder} is not granted to this Project.")
    organise.withdraw_root(call.caller, root)
    return ProjectRecord.of(project)


def release_path(call: Call[ops.ReleasePath]) -> None:
    private_paths.release(call.caller, call.arguments.path)


def list_events(call: Call[ops.ListEvents], project: Project) -> Page[EventRecord]:
    return Page(Event.objects.filter(stream=project.id).order_by("-id"), EventRecord.from_row)


def get_webhook(call: Call[ops.GetWebhook], project: Project) -> WebhookRecord:
    return webhooks.describe(call.caller, project)


def set_webhook(call: Call[ops.SetWebhook], project: Project) -> WebhookRecord:
    return webhooks.set_webhook(call.caller, project, call.arguments)


def remove_webhook(call: Call[ops.RemoveWebhook], project: Project) -> None:
    webhooks.remove_webhook(call.caller, project)


def find_sessions(call: Call[ops.FindSessions]) -> Page[SessionEntry]:
    rows = access.visible_sessions(call.caller).prefetch_related("project__roots", *WITH_MACHINES)
    return Page(rows, lambda row: SessionEntry(**dict(SessionRecord.of(row)), project=ProjectRecord.of(row.project)))


def list_sessions(call: Call[ops.ListSessions], project: Project) -> Page[SessionRecord]:
    return Page(project.sessions.prefetch_related(*WITH_MACHINES), SessionRecord.of)


def create_session(call: Call[ops.CreateSession], project: Project) -> SessionRecord:
    return SessionRecord.of(organise.create_session(call.caller, project, call.arguments))


def open_default_session(call: Call[ops.OpenDefaultSession]) -> SessionRecord:
    return SessionRecord.of(organise.default_session(call.caller))


def get_session(call: Call[ops.GetSession], session: Session) -> SessionRecord:
    return SessionRecord.of(session)


def update_session(call: Call[ops.UpdateSession], session: Session) -> SessionRecord:
    organise.change_session(call.caller, session, call.arguments)
    return SessionRecord.of(session)


def archive_session(call: Call[ops.ArchiveSession], session: Session) -> SessionRecord:
    organise.set_archived(call.caller, session, True)
    return SessionRecord.of(session)


def restore_session(call: Call[ops.RestoreSession], session: Session) -> SessionRecord:
    organise.set_archived(call.caller, session, False)
    return SessionRecord.of(session)
