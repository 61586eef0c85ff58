from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models

from apps.accounts.models import User
from apps.ids import ids_with
from apps.ledger.models import HasPage, Leased, Named, Timestamped
from apps.runners.models import Host

project_id = ids_with("prj")
session_id = ids_with("ses")
call_id = ids_with("msg")
sync_id = ids_with("syn")


class Role(models.TextChoices):
    """Each may do all that the ones above it may."""

    VIEWER = "viewer"
    EDITOR = "editor"
    OWNER = "owner"


class Project(Named, HasPage, Timestamped):
    id = models.CharField(primary_key=True, max_length=32, default=project_id, editable=False)
    name = models.CharField(max_length=200)
    default_for = models.OneToOneField(
        User, models.SET_NULL, null=True, editable=False, related_name="+", help_text="Whose unfiled work goes here."
    )
    archived = models.BooleanField(default=False)

    class Meta:
        ordering = ["name", "id"]


def cascade_unless_last_owner(collector: Any, field: Any, memberships: Any, using: str) -> None:
    """An `on_delete` for users, which refuses to delete a Project's last owner."""
    staying = Membership.objects.filter(role=Role.OWNER).exclude(pk__in=[row.pk for row in memberships])
    if last := [row for row in memberships if row.role == Role.OWNER and not staying.filter(project=row.project_id)]:
        raise models.ProtectedError("A Project needs an owner. Make someone else an owner first.", set(last))
    models.CASCADE(collector, field, memberships, using)


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, cascade_unless_last_owner, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_per_member")]

    def __str__(self) -> str:
        return f"{self.user} is {self.role} of {self.project}"


class GrantedRoot(models.Model):
    """A folder on the server in which a Project's editors may name paths, and which its work can see."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="roots")
    path = models.CharField(max_length=1000)
    read_only = models.BooleanField(default=False, help_text="For data and model caches. All its work may read it.")
    links = models.JSONField(default=list, editable=False)  # symbolic links in the path as it was given

    class Meta:
        ordering = ["path"]
        constraints = [models.UniqueConstraint(fields=["project", "path"], name="one_grant_per_path")]

    def __str__(self) -> str:
        return self.path


class PrivatePath(Timestamped):
    """Something of the lab's that lies outside the data directory. A granted folder that holds it does not show it."""

    class Kind(models.TextChoices):
        RECORDS = "records", "A campaign's folder"
        SECRET = "secret", "Held-out cases, answers or a task pack"
        OUTPUT = "output", "An export, a backup or a log"

    path = models.CharField(max_length=2000, db_index=True)
    kind = models.CharField(max_length=16, choices=Kind)
    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="+", help_text="Empty for the lab's.")

    class Meta:
        ordering = ["path"]

    def __str__(self) -> str:
        return self.path


class Session(HasPage, Timestamped):
    id = models.CharField(primary_key=True, max_length=32, default=session_id, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="sessions")
    title = models.CharField(max_length=200)
    is_default = models.BooleanField(default=False, editable=False)
    archived = models.BooleanField(default=False)
    archived_with_project = models.BooleanField(default=False, editable=False, help_text="So it is restored with it.")
    follows_project = models.BooleanField(default=True, help_text="In its choice of machines.")

    class Meta:
        ordering = ["-created_at", "id"]
        constraints = [
            models.UniqueConstraint(fields=["project"], condition=models.Q(is_default=True), name="one_default_session")
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def workspace(self) -> Path:
        return Path(settings.HOME, "workspaces", self.id)


class Choice(models.Model):
    """A machine that a Project, or a Session that does not follow its Project, has selected."""

    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="choices")
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="choices")
    host = models.ForeignKey(Host, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["id"]
        constraints = [
            models.CheckConstraint(condition=models.Q(project=None) ^ models.Q(session=None), name="one_chooser"),
            models.UniqueConstraint(fields=["project", "host"], name="one_choice_per_project"),
            models.UniqueConstraint(fields=["session", "host"], name="one_choice_per_session"),
        ]

    def __str__(self) -> str:
        if self.session:
            return f"the Session “{self.session}” of “{self.session.project}”"
        return f"the Project “{self.project}”"


class Location(models.Model):
    """A remote Runner on which a Session has had a workspace."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="locations")
    runner = models.CharField(max_length=64)
    deleted_at = models.DateTimeField(null=True, help_text="Empty again once the workspace is used again.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["runner", "session"], name="one_location_per_runner")]

    def __str__(self) -> str:
        return f"{self.session} on {self.runner}"


class Sync(Timestamped, Leased):
    """One push or pull."""

    class Direction(models.TextChoices):
        PUSH = "push"
        PULL = "pull"

    class State(models.TextChoices):
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"

    id = models.CharField(primary_key=True, max_length=32, default=sync_id, editable=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="syncs")
    runner = models.CharField(max_length=64)
    direction = models.CharField(max_length=8, choices=Direction)
    paths = models.JSONField(help_text="On the server: within the workspace, or full.")
    only = models.JSONField(null=True, help_text="While it runs: the files to which a push is limited.")
    overwrite = models.BooleanField()
    state = models.CharField(max_length=16, choices=State, default=State.RUNNING, db_index=True)
    files = models.PositiveIntegerField(default=0, help_text="Those that had to be sent.")
    unchanged = models.PositiveIntegerField(default=0)
    skipped = models.JSONField(default=list, help_text="The first of the links and special files.")
    total_bytes = models.PositiveBigIntegerField(default=0)
    sent_bytes = models.PositiveBigIntegerField(default=0)
    refusal = models.JSONField(null=True, help_text="Why it failed.")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at", "id"]

    def __str__(self) -> str:
        return self.id


class Webhook(models.Model):
    """Where a Project's finished work, and what needs a person, is announced."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="webhook")
    url = models.URLField(max_length=2000)
    sealed_secret = models.TextField(editable=False)

    def __str__(self) -> str:
        return f"Webhook of {self.project}"


class WebhookCall(Timestamped):
    id = models.CharField(primary_key=True, max_length=32, default=call_id, editable=False)
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="calls")
    body = models.JSONField()
    tries = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, db_index=True, help_text="Empty once it is delivered, or given up.")
    delivered_at = models.DateTimeField(null=True)
    problem = models.CharField(max_length=200, blank=True)

    class Meta:
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.id
