import functools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.users import Caller
from apps.ids import ids_with
from apps.ledger import events, evidence
from apps.ledger.models import Evidence, HasPage, Leased, Named, Timestamped
from apps.projects.models import Session
from apps.projects.storage import snapshot

if TYPE_CHECKING:  # every command loads the models, and the contract takes a tenth of its time to start
    from apps.methods.contract.config import Program, ScopeConfig
    from apps.methods.contract.terms import Method

C = TypeVar("C", bound="ScopeConfig")
scope_id = ids_with("scp")
job_id = ids_with("mjb")
authorization_id = ids_with("auth")


class Scope(Named, HasPage):
    """One run of a research method. Its row is the lock under which all of its writes are made."""

    id = models.CharField(primary_key=True, max_length=32, default=scope_id)
    name = models.CharField("scope id", max_length=200, unique=True)
    method = models.CharField(max_length=40)
    run_id = models.CharField(max_length=200, blank=True, help_text="The workflow's own id for its run.")
    session = models.ForeignKey(Session, models.PROTECT, related_name="scopes")
    configuration = models.ForeignKey(Evidence, models.PROTECT, related_name="+")
    files = models.ForeignKey(Evidence, models.PROTECT, related_name="+", help_text="The manifest of those it names.")

    surroundings = models.JSONField(help_text="The Runner, the interpreter and the variables of its jobs.")
    revision = models.PositiveBigIntegerField(default=0)
    head = models.CharField(max_length=64, help_text="The hash of the last receipt, or at first of the configuration.")
    jobs_started = models.PositiveIntegerField(default=0)
    seconds_spent = models.FloatField(default=0)
    seconds_reserved = models.FloatField(default=0, help_text="The time limits of the jobs that have not ended.")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        ordering = ["-created_at"]

    @property
    def contract(self) -> "Method":
        return _method(self.method)

    @property
    def stream(self) -> str:
        return self.session.project_id

    @property
    def config(self) -> "ScopeConfig":
        return _config(self.method, self.configuration_id)

    def config_as(self, kind: type[C]) -> C:
        """The configuration, typed as its method's own class."""
        config = self.config
        assert isinstance(config, kind)
        return config

    @functools.cached_property
    def manifest(self) -> snapshot.Manifest:
        return snapshot.load(self.files_id)

    def files_at(self, *paths: str) -> snapshot.Manifest:
        """The frozen files at or below paths of the configuration."""
        inside = tuple(f"{path}/" for path in paths)
        return {name: entry for name, entry in self.manifest.items() if f"{name}/".startswith(inside)}

    def digest_of(self, program: "Program") -> str:
        """The digest of a configured command together with its frozen files."""
        return evidence.digest([program.command, snapshot.identity(self.files_at(*program.files))])

    def append_event(self, kind: str, by: Caller | None = None, **data: Any) -> None:
        events.append(self.stream, self.id, kind, by, **data)


class ActorToken(Timestamped):
    """A secret that stands for one actor of one scope. Only its hash is stored."""

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="tokens")
    actor = models.CharField(max_length=40, blank=True, help_text="Empty for the shared token, which may be any.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    revoked_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.actor or "shared (weaker)"

    @property
    def actors(self) -> Sequence[str]:
        return [self.actor] if self.actor else self.scope.contract.actors


class Held(models.Model):
    """Access control for a row that some actors may not read, or not yet."""

    hold = models.CharField(max_length=150, blank=True, help_text="Its name for releasing. Empty when all may read.")
    readers = models.CharField(max_length=200, blank=True, help_text="The actors that may read it while it is held.")

    class Meta:
        abstract = True

    def is_open_to(self, actor: str) -> bool:
        return not self.hold or actor in self.readers.split()


class Artifact(Timestamped, Held):
    """A scope's reference to bytes in the evidence store, with their kind, subject and readers."""

    id = models.CharField(primary_key=True, max_length=32)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="artifacts", db_index=False)
    kind = models.CharField(max_length=40)
    subject = models.CharField(max_length=300, blank=True, help_text="The id of what it records, which cites it too.")
    actor = models.CharField(max_length=40, blank=True, help_text="Who first made it; empty for the server.")
    content = models.ForeignKey(Evidence, models.PROTECT, related_name="+", db_index=False)
    size = models.PositiveBigIntegerField()

    class Meta:
        indexes = [
            models.Index(fields=["scope", "subject"]),
            models.Index(fields=["scope", "created_at"]),
            models.Index(fields=["scope", "hold"], condition=~models.Q(hold=""), name="held_artifacts"),
        ]

    def __str__(self) -> str:
        return self.id

    @property
    def uri(self) -> str:
        return f"{settings.PUBLIC_URL}/task-backend/evidence/{self.id}"

    @staticmethod
    def page_url(artifact_id: str | None) -> str:
        return reverse("scope-evidence", args=[artifact_id]) if artifact_id else ""

    def read_json(self) -> Any:
        return json.loads(evidence.read(self.content_id))


class Record(models.Model):
    """A piece of a method's own state. See protocol/records.py for typed access."""

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="records", db_index=False)
    kind = models.CharField(max_length=40)
    key = models.CharField(max_length=300)
    group = models.CharField(max_length=300, blank=True)
    data = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "kind", "key"], name="one_record_per_key")]
        indexes = [models.Index(fields=["scope", "kind", "group", "id"]), models.Index(fields=["scope", "kind", "id"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Job(Timestamped, Leased, Held):
    """Commands that an operation queued, in stages. Each stage is an Execution."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"
        UNKNOWN = "unknown", "Unknown: it left no exit record"

    LIVE = (State.QUEUED, State.RUNNING)

    id = models.CharField(primary_key=True, max_length=32, default=job_id)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="jobs", db_index=False)
    kind = models.CharField(max_length=40)
    actor = models.CharField(max_length=40)
    title = models.CharField(max_length=300)
    inputs = models.JSONField(help_text="The ids and hashes that its receipt names.")
    stages = models.JSONField()
    done = models.JSONField(default=list, help_text="What each finished stage left.")
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    cancel_asked = models.BooleanField(default=False)
    summary = models.CharField(max_length=300, blank=True)
    seconds = models.FloatField(null=True)
    receipt = models.ForeignKey(Artifact, models.PROTECT, null=True, related_name="+")
    due_at = models.DateTimeField(null=True, db_index=True, help_text="When a scan next finds it; empty once ended.")
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]
        indexes = [models.Index(fields=["scope", "created_at"])]

    def __str__(self) -> str:
        return self.title


class Authorization(HasPage, Timestamped):
    """A person's permission for one exact action that an agent may not take by itself."""

    class Decision(models.TextChoices):
        PENDING = "pending"
        GRANTED = "granted"
        REFUSED = "refused"
        REVOKED = "revoked"

    id = models.CharField(primary_key=True, max_length=32, default=authorization_id)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="authorizations")
    purpose = models.CharField(max_length=40)
    title = models.CharField(max_length=300)
    terms = models.JSONField(help_text="The ids and digests that a use must match.")
    subject = models.ForeignKey(Artifact, models.PROTECT, related_name="+", help_text="What the person reads.")
    decision = models.CharField(max_length=16, choices=Decision, default=Decision.PENDING, db_index=True)
    uses = models.PositiveIntegerField(default=0)
    used = models.PositiveIntegerField(default=0)
    expires_at = models.DateTimeField(null=True)
    decided_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    decided_at = models.DateTimeField(null=True)
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["-created_at"]
        verbose_name = "authorisation"
        constraints = [models.CheckConstraint(condition=models.Q(used__lte=models.F("uses")), name="never_overspent")]

    def __str__(self) -> str:
        return self.title

    @property
    def state(self) -> str:
        if self.decision != self.Decision.GRANTED:
            return self.decision
        if self.used >= self.uses:
            return "spent"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else self.decision

    @property
    def is_open(self) -> bool:
        return self.state in (self.Decision.PENDING, self.Decision.GRANTED)


class Memory(models.Model):
    """A text with its embedding, for semantic retrieval."""

    shelf = models.CharField(max_length=150, help_text="Its store, and the scope or memory space that shares it.")
    key = models.CharField(max_length=400)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="memories", help_text="Where it was saved.")
    artifact = models.ForeignKey(Artifact, models.PROTECT, related_name="+")
    start = models.PositiveIntegerField(null=True, help_text="In characters of the artifact, for a passage of one.")
    text = models.TextField()
    model = models.CharField(max_length=500, blank=True, db_index=True, help_text="That its vector is from.")
    vector = models.BinaryField(default=b"", help_text="Little-endian 16-bit floats.")

    class Meta:
        verbose_name_plural = "memories"
        constraints = [models.UniqueConstraint(fields=["shelf", "key"], name="one_memory_per_key")]

    def __str__(self) -> str:
        return self.key


class Link(models.Model):
    """An edge of a scope's knowledge graph."""

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="links", db_index=False)
    tail = models.CharField(max_length=300)
    relation = models.CharField(max_length=40)
    head = models.CharField(max_length=300)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "tail", "relation", "head"], name="one_link")]
        indexes = [models.Index(fields=["scope", "head"])]

    def __str__(self) -> str:
        return f"{self.tail} {self.relation} {self.head}"


class Pace(models.Model):
    """The rate limit of an outside service, shared by all processes: when it may next be called."""

    service = models.CharField(primary_key=True, max_length=40)
    next_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.service


@functools.lru_cache(256)
def _config(method: str, sha256: str) -> "ScopeConfig":
    return _method(method).config.model_validate_json(evidence.read(sha256))


def _method(name: str) -> "Method":
    from apps.methods.contract import METHODS

    return METHODS[name]
