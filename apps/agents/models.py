from pathlib import Path

from django.conf import settings
from django.db import models

from apps.accounts.models import Token, User
from apps.agents.rules.conditions import Condition
from apps.ids import ids_with
from apps.ledger.models import Evidence, HasPage, Leased, Named, Timestamped
from apps.projects.models import Project, Session

profile_id = ids_with("agt")
task_id = ids_with("tsk")
turn_id = ids_with("trn")
notification_id = ids_with("evt")


class Harness(Named):
    """An agent program on the server, and what it is started with."""

    class Protocol(models.TextChoices):
        CLAUDE = "claude", "Claude Code"
        CODEX = "codex", "Codex"
        DSH = "dsh", "DSH"
        OPENCODE = "opencode", "OpenCode"
        ACP = "acp", "Another ACP agent"

    name = models.SlugField(primary_key=True, max_length=40)
    protocol = models.CharField(max_length=16, choices=Protocol)
    command = models.JSONField(help_text="The program's full path, and any arguments of its own.")
    sealed_environment = models.TextField(blank=True, editable=False)
    config = models.TextField(blank=True, help_text="Settings in the harness's own format.")
    reads = models.JSONField(default=list, blank=True, help_text="Folders that it needs, to be shown in its sandbox.")
    # Not editable, so that only `harness_access` changes them, with an event.
    projects = models.ManyToManyField(Project, related_name="harnesses", editable=False)
    every_project = models.BooleanField(default=False, editable=False)

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "harnesses"


class Profile(Named, HasPage, Timestamped):
    """An agent's configuration in a Project: its harness, model, role and limits."""

    class Role(models.TextChoices):
        WORKER = "worker"
        MAIN = "main"
        LEADER = "leader"

    class FileScope(models.TextChoices):
        WORKSPACE = "workspace"
        COMPUTE = "compute"
        YOLO = "yolo"

    id = models.CharField(primary_key=True, max_length=32, default=profile_id, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="profiles")
    name = models.CharField(max_length=200)
    harness = models.CharField(max_length=40)
    model = models.CharField(max_length=200, blank=True)
    instructions = models.TextField(blank=True)
    role = models.CharField(max_length=16, choices=Role, default=Role.WORKER)
    resident = models.BooleanField(default=False)
    file_scope = models.CharField(max_length=16, choices=FileScope, default=FileScope.WORKSPACE)
    sealed_mcp_servers = models.TextField(blank=True, editable=False)  # their headers are credentials
    experiment_mcp = models.BooleanField("experimentMcp", default=False)
    max_turns = models.PositiveIntegerField(null=True, blank=True)
    max_tokens = models.PositiveBigIntegerField(null=True, blank=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_profile_per_name")]

    @property
    def has_experiment_tools(self) -> bool:
        return self.experiment_mcp and self.role == self.Role.WORKER


class Preferences(models.Model):
    """A Project's or a Session's settings for its agents. Null inherits, while an empty value overrides."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="preferences")
    session = models.OneToOneField(Session, models.CASCADE, null=True, blank=True, related_name="+")
    model = models.CharField(max_length=200, null=True, blank=True)  # noqa: DJ001
    sealed_connectors = models.TextField(null=True, editable=False)  # noqa: DJ001
    skills = models.JSONField(null=True, blank=True, help_text="Folders. A relative one is in the workspace.")
    changed_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["-changed_at"]
        verbose_name = verbose_name_plural = "settings"
        constraints = [
            models.UniqueConstraint(fields=["project"], condition=models.Q(session=None), name="one_project_settings")
        ]

    def __str__(self) -> str:
        return f"Settings of {self.session or self.project}"


class Task(HasPage, Timestamped):
    """One agent's job, done in turns of one conversation. With no profile, the agent connects by itself."""

    class State(models.TextChoices):
        BLOCKED = "blocked"
        QUEUED = "queued"
        RUNNING = "running"
        WAITING = "waiting"
        PAUSED = "paused"
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"

    ENDED = (State.COMPLETED, State.FAILED, State.CANCELLED)

    id = models.CharField(primary_key=True, max_length=32, default=task_id, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="tasks")
    session = models.ForeignKey(Session, models.PROTECT, related_name="tasks", db_index=False)
    profile = models.ForeignKey(Profile, models.PROTECT, null=True, related_name="tasks")
    token = models.ForeignKey(Token, models.SET_NULL, null=True, related_name="tasks")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    title = models.CharField(max_length=200)
    prompt = models.TextField(blank=True)
    directory = models.CharField(max_length=2000, db_index=True)
    in_granted_root = models.BooleanField(default=False, help_text="Whether its directory rests on a grant.")
    runner = models.CharField(max_length=64)
    group = models.CharField(max_length=200, blank=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children")
    depends_on = models.ManyToManyField("self", symmetrical=False, related_name="successors", blank=True)
    standing = models.BooleanField(default=False, help_text="It only holds what a person submits by hand.")
    experiments_barred = models.BooleanField(
        default=False, help_text="It comes from an agent token without experimentMcp, so it gets none either."
    )
    handovers = models.PositiveIntegerField(default=0, help_text="How many Tasks in a row have routed work to it.")
    max_turns = models.PositiveIntegerField(null=True)
    max_tokens = models.PositiveBigIntegerField(null=True)

    state = models.CharField(max_length=16, choices=State, db_index=True)
    attention_code = models.CharField(max_length=40, blank=True)
    attention = models.TextField(blank=True, help_text="Why it needs a person.")
    queued_at = models.DateTimeField(null=True, db_index=True, help_text="Since when it has wanted a slot.")
    served_at = models.DateTimeField(null=True, help_text="When it was last given one.")
    due_at = models.DateTimeField(null=True, db_index=True, help_text="When time alone gives it something to do.")
    retry_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0, help_text="Turns in a row that failed.")
    limits_from = models.PositiveIntegerField(default=0, help_text="The limits count the turns after this one.")

    harness = models.CharField(max_length=40, blank=True, help_text="The one that holds its conversation.")
    native_id = models.CharField(max_length=200, blank=True)
    generation = models.PositiveIntegerField(default=0, help_text="1 once the conversation exists; never replaced.")
    native_position = models.BigIntegerField(null=True, help_text="The last sequence number, where there are any.")
    resident_wanted = models.BooleanField(default=False, help_text="Whether its process may stay between turns.")

    context = models.TextField(blank=True, help_text="What the agent saved when it last deferred.")
    handoff = models.TextField(blank=True, help_text="Its last message.")
    message = models.TextField(blank=True, help_text="From a person, for its next turn.")
    summary = models.TextField(blank=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at", "id"]
        indexes = [models.Index(fields=["session", "-created_at", "id"], name="tasks_newest_first")]

    def __str__(self) -> str:
        return self.title

    @property
    def url(self) -> str:
        return f"{settings.PUBLIC_URL}/tasks/{self.id}"  # reverse() would import every view

    @property
    def has_ended(self) -> bool:
        return self.state in self.ENDED

    @property
    def file_scope(self) -> str:
        return self.profile.file_scope if self.profile else Profile.FileScope.COMPUTE

    @property
    def harness_home(self) -> Path:
        return Path(settings.HOME, "harnesses", self.project_id, self.harness)


class Closure(Timestamped):
    """A record that a group, or with no group the whole Project, takes no more Tasks."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="closures")
    group = models.CharField(max_length=200, blank=True)
    task = models.ForeignKey(Task, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["group"]
        constraints = [models.UniqueConstraint(fields=["project", "group"], name="one_closure_per_group")]

    def __str__(self) -> str:
        return f"The group {self.group!r}" if self.group else f"The Project {self.project.name!r}"


class Notification(Timestamped):
    """A message that tells a Task's agent of results. Its text is fixed, however often it has to be sent."""

    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        ABANDONED = "abandoned"

    id = models.CharField(primary_key=True, max_length=32, default=notification_id, editable=False)
    task = models.ForeignKey(Task, models.PROTECT, related_name="notifications")
    text = models.TextField()
    items = models.JSONField(help_text="Each thing's id, why it is news, and whether the text holds its facts.")
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    tries = models.PositiveIntegerField(default=0)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["created_at"]
        constraints = [
            models.UniqueConstraint(fields=["task"], condition=models.Q(state="pending"), name="one_pending_per_task")
        ]

    def __str__(self) -> str:
        return self.id


class Turn(Timestamped, Leased):
    """One message to the agent, and all that it does before it stops. Each live turn holds a model slot."""

    class Purpose(models.TextChoices):
        PROMPT = "prompt", "The prompt"
        NOTIFICATION = "notification", "A notification"
        CONTINUE = "continue", "Carrying on"
        REMINDER = "reminder", "A reminder to finish"
        WRAP_UP = "wrap_up", "A reminder to commit"

    class State(models.TextChoices):
        STARTING = "starting"
        RUNNING = "running"
        ENDED = "ended", "Ended well"
        FAILED = "failed"
        RATE_LIMITED = "rate_limited"
        STOPPED = "stopped"
        INTERRUPTED = "interrupted"  # by a fault of the server's, and not of the agent's

    LIVE = (State.STARTING, State.RUNNING)

    id = models.CharField(primary_key=True, max_length=32, default=turn_id, editable=False)
    task = models.ForeignKey(Task, models.PROTECT, related_name="turns")
    number = models.PositiveIntegerField()
    purpose = models.CharField(max_length=16, choices=Purpose)
    state = models.CharField(max_length=16, choices=State, default=State.STARTING, db_index=True)
    resident = models.BooleanField(default=False)
    experiment_mcp = models.BooleanField("experimentMcp", default=False)
    skills = models.JSONField(default=list, blank=True, help_text="The Skills that the agent had in it.")
    stop_asked = models.BooleanField(default=False)
    listed_task_tools = models.BooleanField(default=False)
    listed_experiment_tools = models.BooleanField(default=False)
    key_digest = models.CharField(max_length=64, blank=True, db_index=True, editable=False)
    notification = models.ForeignKey(Notification, models.PROTECT, null=True, related_name="turns")
    text = models.TextField(blank=True, help_text="What was sent.")
    reply = models.TextField(blank=True, help_text="The agent's last message.")
    error = models.TextField(blank=True)
    input_tokens = models.PositiveBigIntegerField(null=True, help_text="Cached ones too. Empty when not reported.")
    cached_tokens = models.PositiveBigIntegerField(null=True)
    output_tokens = models.PositiveBigIntegerField(null=True)
    launched_at = models.DateTimeField(null=True, help_text="When the harness was started, or written to.")
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["task_id", "number"]
        constraints = [
            models.UniqueConstraint(fields=["task", "number"], name="one_turn_per_number"),
            models.UniqueConstraint(
                fields=["task"], condition=models.Q(state__in=["starting", "running"]), name="one_live_turn_per_task"
            ),
        ]

    def __str__(self) -> str:
        return f"Turn {self.number}"


class Activity(Timestamped):
    """A message or a tool call of a turn, shortened for the timeline. Receipts do not depend on it."""

    turn = models.ForeignKey(Turn, models.CASCADE, related_name="activities")
    tool = models.CharField(max_length=200, blank=True, help_text="Empty for a message.")
    arguments = models.TextField(blank=True)
    text = models.TextField(blank=True)
    failed = models.BooleanField(default=False)

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "activities"

    def __str__(self) -> str:
        return self.tool or "message"


class Awaited(Timestamped):
    """Work whose result a Task awaits: an experiment, a campaign's attempt, or a sub-agent's Task."""

    class WakeOn(models.TextChoices):
        ANY = "any"
        ALL = "all"
        FIRST_FAILURE = "first_failure"

    task = models.ForeignKey(Task, models.PROTECT, related_name="awaited")
    target_id = models.CharField(max_length=32, db_index=True, help_text="Its id.")
    title = models.CharField(max_length=300)
    link = models.CharField(max_length=200)
    required = models.BooleanField()
    status = models.CharField(max_length=32)
    failed = models.BooleanField(default=False)
    facts = models.JSONField(null=True, blank=True, help_text="The result, once there is one.")
    finished_at = models.DateTimeField(null=True)

    deferral = models.PositiveIntegerField(null=True, help_text="Which of the Task's deferrals last named it.")
    wake_on = models.CharField(max_length=16, choices=WakeOn, default=WakeOn.ANY)
    periodic_checks = models.BooleanField(default=True)
    check_minutes = models.PositiveSmallIntegerField(default=5)
    checked_at = models.DateTimeField(help_text="When it was registered, or the last check was delivered.")
    trouble = models.TextField(blank=True, help_text="Why its status cannot be had.")
    trouble_told = models.BooleanField(default=False)
    wake_when = models.JSONField(null=True, blank=True, help_text="The conditions that have not been met, if any.")
    met = models.JSONField(default=list, blank=True, help_text="Each condition that was met, with what was seen.")
    met_untold = models.PositiveSmallIntegerField(default=0, help_text="How many of those are news to the agent.")

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "awaited results"
        constraints = [models.UniqueConstraint(fields=["task", "target_id"], name="one_wait_per_target")]

    def __str__(self) -> str:
        return self.target_id

    @property
    def conditions(self) -> list[Condition]:
        return [Condition.model_validate(one) for one in self.wake_when or []]

    @property
    def untold(self) -> list[str]:
        """What was seen when the conditions were met of which the agent has not been told."""
        return [one["seen"] for one in self.met[len(self.met) - self.met_untold :]]


class Marker(Timestamped):
    """A random token that was sent with one read of a finished result. Seeing it again proves that it arrived."""

    digest = models.CharField(primary_key=True, max_length=64)
    awaited = models.ForeignKey(Awaited, models.CASCADE, related_name="markers")
    turn = models.ForeignKey(Turn, models.PROTECT, null=True, related_name="markers")
    tool = models.CharField(max_length=64)
    call_id = models.CharField(max_length=200, blank=True, help_text="The harness's own, where it sends one.")

    def __str__(self) -> str:
        return self.digest[:12]


class Receipt(Timestamped):
    """Proof that a notification, or one read of a result, reached the conversation."""

    class Source(models.TextChoices):
        NATIVE_EVENT = "native_event", "The conversation's own message event"
        NATIVE_SESSION_HISTORY = "native_session_history", "The conversation's own history"
        NATIVE_TOOL_RESULT = "native_tool_result", "The conversation's own tool result"
        ECHOED_MARKER = "echoed_marker", "The agent repeated a marker (weaker)"

    task = models.ForeignKey(Task, models.PROTECT, related_name="receipts")
    turn = models.ForeignKey(Turn, models.PROTECT, null=True, related_name="receipts")
    source = models.CharField(max_length=32, choices=Source)
    notification = models.ForeignKey(Notification, models.PROTECT, null=True, related_name="receipts")
    marker = models.OneToOneField(Marker, models.PROTECT, null=True, related_name="receipt")
    results = models.ManyToManyField(Awaited, related_name="receipts")
    native_id = models.CharField(max_length=200, blank=True)
    evidence = models.ForeignKey(Evidence, models.PROTECT, null=True, related_name="+")
    place = models.JSONField(default=dict, help_text="Where the evidence was found: file, offset, native time, call.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.source
