from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.agents.models import Task
from apps.experiments.rules.outcome import ENDED, LIVE, Status
from apps.ids import ids_with
from apps.ledger.models import Evidence, HasPage, Leased, Named, Timestamped
from apps.projects.models import Project, Session

STATUSES = [(status.value, status.value.replace("_", " ").capitalize()) for status in Status]
experiment_id = ids_with("exp")
resource_id = ids_with("res")


class Policy(models.Model):
    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="+")
    default_platform = models.CharField(max_length=40, default="runner")
    gpu_hours_cap = models.FloatField("GPU hours cap", null=True, blank=True)

    class Meta:
        verbose_name_plural = "policies"

    def __str__(self) -> str:
        return f"Policy of {self.project}"


class Setup(Named):
    """A platform's settings, as staff have set them. A platform with no row has its defaults."""

    name = models.CharField(primary_key=True, max_length=40)
    enabled = models.BooleanField(default=True, help_text="When it is off, what it runs already is still watched.")
    restricted = models.BooleanField(default=False, help_text="Only staff and the allowed users may use it.")
    allowed_users = models.ManyToManyField(User, blank=True, related_name="+")
    settings = models.JSONField(default=dict, blank=True)
    checks = models.JSONField(default=dict, help_text="The last check of its connection, by Runner.")

    class Meta:
        verbose_name = "platform"
        ordering = ["name"]

    def get_absolute_url(self) -> str:
        return f"{reverse('platforms')}#{self.name}"


class Account(Leased):
    """An account on a platform. Its lease allows one poll at a time."""

    platform = models.CharField(max_length=40)
    name = models.CharField(max_length=200)
    polled_at = models.DateTimeField("last poll", null=True)
    poll_seconds = models.FloatField(null=True, help_text="How long that took.")
    error = models.TextField("last error", blank=True)
    failed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["platform", "name"]
        constraints = [models.UniqueConstraint(fields=["platform", "name"], name="one_account_per_name")]

    def __str__(self) -> str:
        return f"{self.platform}: {self.name}"


class Resource(Named, Timestamped):
    """A job or a service on a platform. If we created it, this is also its usage record."""

    id = models.CharField(primary_key=True, max_length=32, default=resource_id, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="resources", db_index=False)
    task = models.ForeignKey(Task, models.PROTECT, related_name="+", help_text="The first to name it.")
    account = models.ForeignKey(Account, models.PROTECT, related_name="resources")
    kind = models.CharField(max_length=40)
    workspace = models.CharField(max_length=200)
    name = models.CharField(max_length=200)
    native_id = models.CharField(max_length=200, blank=True)
    args = models.JSONField(null=True, blank=True, help_text="What created it. Empty if it was only registered.")
    memo = models.JSONField(default=dict, blank=True, help_text="What its platform noted when it was planned.")
    run_id = models.CharField(max_length=200, help_text="The id of the request that first named it.")
    sent_at = models.DateTimeField(null=True, help_text="Set before the platform is called, which is done once.")
    status = models.CharField(max_length=32, choices=STATUSES)
    state = models.CharField(max_length=100, blank=True, help_text="The platform's word for it.")
    elements = models.JSONField(default=list, blank=True, help_text="Of an array, grouped by how they stand.")
    exit_code = models.BigIntegerField(null=True)
    detail = models.TextField(blank=True)
    answer = models.ForeignKey(Evidence, models.PROTECT, null=True, related_name="+")
    cpus = models.FloatField(null=True, help_text="Empty when not known.")
    gpus = models.FloatField(null=True)
    memory = models.PositiveBigIntegerField(null=True, help_text="The bytes that it asked for.")
    environment = models.TextField(blank=True, help_text="On a Runner: a revision's id, or a prefix.")
    reach = models.JSONField(default=dict, blank=True, help_text="What its sandbox gets because of who submitted it.")
    sealed_env = models.TextField(blank=True, editable=False, help_text="Its variables, which may hold secrets.")
    folder = models.CharField(max_length=200, blank=True, help_text="Where a rerun runs, from its Task's directory.")
    earlier_seconds = models.FloatField(default=0, help_text="That it ran before it went back into the queue.")
    final_gpu_hours = models.FloatField(null=True, editable=False, help_text="Set when it ends, for quick sums.")
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    due_at = models.DateTimeField(
        null=True, db_index=True, help_text="The next query. Empty when nothing is left to learn."
    )
    polled_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0, help_text="Queries in a row that failed.")
    query_error = models.TextField(blank=True)
    cancel_asked_at = models.DateTimeField(null=True)
    cancel_sent = models.BooleanField(default=False)

    class Meta:
        ordering = ["-created_at", "id"]
        indexes = [
            models.Index(fields=["project", "-created_at", "id"]),
            models.Index(fields=["project", "final_gpu_hours"]),
            models.Index(fields=["project", "status"], condition=models.Q(args__isnull=False), name="usage_records"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "account", "kind", "workspace", "name"],
                condition=models.Q(status__in=[status.value for status in LIVE]),
                name="one_live_resource_per_name",
            )
        ]

    @property
    def seconds(self) -> float:
        return ((self.ended_at or timezone.now()) - self.started_at).total_seconds() if self.started_at else 0

    @property
    def hours_used(self) -> float | None:
        """The hours run, summed over an array's elements. None if it ran wholly between two polls."""
        end = (self.ended_at or timezone.now()).timestamp()
        if self.elements:
            running = (group["count"] * (end - group["since"]) for group in self.elements if group["since"])
            return float(sum(group["seconds"] for group in self.elements) + max(0, sum(running))) / 3600
        unseen = not self.started_at and self.status in (Status.SUCCEEDED, Status.FAILED)
        return None if unseen else (self.earlier_seconds + max(0, self.seconds)) / 3600


class Experiment(HasPage, Timestamped):
    """A Task's submission or registration of a resource, and its result. Several can share one resource."""

    id = models.CharField(primary_key=True, max_length=32, default=experiment_id, editable=False)
    task = models.ForeignKey(Task, models.PROTECT, related_name="experiments", db_index=False)
    # Copied from the Task, so that lists need no join.
    session = models.ForeignKey(Session, models.PROTECT, related_name="+", editable=False, db_index=False)
    resource = models.ForeignKey(Resource, models.PROTECT, related_name="experiments")
    run_id = models.CharField(max_length=200, help_text="The request id, which its completion file must hold.")
    title = models.CharField(max_length=200)
    required = models.BooleanField()
    completion_file = models.CharField(max_length=3000, blank=True)
    group = models.CharField(max_length=200, blank=True)
    params = models.JSONField(default=dict, blank=True)
    provenance = models.JSONField(null=True, editable=False, help_text="A Recipe. Empty if its platform allows none.")

    status = models.CharField(max_length=32, choices=STATUSES)
    exit_code = models.BigIntegerField(null=True)
    completion_scope = models.CharField(max_length=32, blank=True, help_text="What ended it.")
    result_path = models.TextField(blank=True)
    metrics = models.JSONField(default=dict, blank=True)
    problem = models.TextField(blank=True)
    rereads = models.PositiveSmallIntegerField(default=0, help_text="Of a half-written file, since the job ended.")
    abandon_reason = models.TextField(blank=True, help_text="While it has not ended, a person has to answer this.")
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at", "id"]
        indexes = [
            models.Index(fields=["run_id"]),
            models.Index(fields=["-created_at", "id"]),
            models.Index(fields=["session", "-created_at", "id"]),
            *(models.Index(fields=[by, "session", "-created_at", "id"]) for by in ("status", "group", "task")),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


class Artifacts(Leased):
    """The files that an experiment has written and kept."""

    experiment = models.OneToOneField(Experiment, models.CASCADE, primary_key=True, related_name="artifacts")
    due_at = models.DateTimeField(null=True, db_index=True, help_text="The next try. Empty once they are kept.")
    manifest = models.ForeignKey(Evidence, models.PROTECT, null=True, related_name="+")
    files = models.PositiveIntegerField(default=0)
    bytes = models.PositiveBigIntegerField(default=0)
    notes = models.JSONField(default=list, help_text="What was not kept, and why.")

    class Meta:
        verbose_name_plural = "artifacts"

    def __str__(self) -> str:
        return self.experiment_id


class Secret(Timestamped):
    """A key that a job was given in a variable. It is kept in order to mask it in the Project's logs."""

    digest = models.CharField(primary_key=True, max_length=64, help_text="Keyed, of the Project and the value.")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    sealed = models.TextField()

    def __str__(self) -> str:
        return f"A secret of {self.project_id}"


class CodeIndex(models.Model):
    """A directory's last snapshot, with the stat data that show whether it still holds."""

    key = models.CharField(primary_key=True, max_length=64, help_text="A hash of the Project and the directory.")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    directory = models.TextField()
    code = models.JSONField()
    stamps = models.JSONField(help_text="Of the files that may be code.")
    git_stamps = models.JSONField(help_text="Of Git's own files.")
    ignored = models.JSONField(help_text="Paths that need no look.")
    checked_at = models.FloatField(help_text="As a Unix time.")

    class Meta:
        verbose_name_plural = "code indexes"

    def __str__(self) -> str:
        return self.directory


class Feed(models.Model):
    """How far the server has read the files that a job appends to."""

    class LogState(models.TextChoices):
        OPEN = "open"
        CLOSED = "closed"
        REMOVED = "removed"

    resource = models.OneToOneField(Resource, models.CASCADE, primary_key=True, related_name="feed")
    due_at = models.DateTimeField(null=True, db_index=True, help_text="The next read. Empty unless the job runs.")
    version = models.PositiveBigIntegerField(default=0, help_text="Goes up with each write, so that none is repeated.")
    offsets = models.JSONField(default=dict, help_text="By path, the bytes that have been read. Null if given up.")
    event_files = models.JSONField(default=dict, help_text="By path, its curves' prefix. Null if it is not this job's.")
    searched_at = models.DateTimeField(null=True, help_text="The last search for event files.")
    skipped = models.PositiveBigIntegerField(default=0, help_text="Lines and records that made no sense.")
    notes = models.JSONField(default=dict, help_text="What else was left out, with one sentence for each reason.")

    log_files = models.JSONField(default=list, help_text="The files that its output goes to.")
    log_source = models.TextField(blank=True, help_text="The one that was copied from last.")
    log_lines = models.PositiveBigIntegerField(default=0, help_text="In its pieces.")
    log_bytes = models.PositiveBigIntegerField(default=0, help_text="In its pieces, before compression.")
    log_rest = models.TextField(blank=True, help_text="The newest lines, until there are enough for a piece.")
    log_state = models.CharField(max_length=16, choices=LogState, default=LogState.OPEN)

    def __str__(self) -> str:
        return self.resource_id

    @property
    def problems(self) -> list[str]:
        skipped = f"Lines or records that could not be read, and were skipped: {self.skipped:,}."
        return [*([skipped] if self.skipped else []), *self.notes.values()]


class LogPiece(models.Model):
    """Some whole lines of a job's log, compressed with gzip."""

    feed = models.ForeignKey(Feed, models.CASCADE, related_name="pieces", db_index=False)
    start = models.PositiveBigIntegerField(help_text="How many lines come before it.")
    end = models.PositiveBigIntegerField()
    content = models.ForeignKey(Evidence, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["end"]
        constraints = [models.UniqueConstraint(fields=["feed", "end"], name="one_piece_per_line")]

    def __str__(self) -> str:
        return f"{self.feed_id}: {self.start}"


class Series(models.Model):
    """One curve of a job, with the figures that can be had without reading its points."""

    resource = models.ForeignKey(Resource, models.CASCADE, related_name="series", db_index=False)
    name = models.CharField(max_length=100)
    count = models.PositiveBigIntegerField(default=0)
    min_step = models.BigIntegerField(default=0)
    max_step = models.BigIntegerField(default=0)
    last_step = models.BigIntegerField(default=0)
    last_text = models.CharField(max_length=32, help_text="Its last value, as text, since SQLite stores no NaN.")
    low = models.FloatField(null=True, help_text="Its least finite value.")
    low_step = models.BigIntegerField(null=True, help_text="Where it first had that.")
    high = models.FloatField(null=True)
    high_step = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "series"
        constraints = [models.UniqueConstraint(fields=["resource", "name"], name="one_series_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def last(self) -> float:
        return float(self.last_text)

    def best(self, goal: str) -> tuple[float | None, int | None]:
        """Its best finite value, and the step at which it first had that."""
        return (self.low, self.low_step) if goal == "min" else (self.high, self.high_step)


class Chunk(models.Model):
    """A run of a curve's points. Every chunk but a curve's last is full."""

    POINTS = 1024

    series = models.ForeignKey(Series, models.CASCADE, related_name="chunks", db_index=False)
    index = models.PositiveIntegerField()
    first_step = models.BigIntegerField(help_text="So that a step can be found without reading the other chunks.")
    steps = models.BinaryField(help_text="Little-endian 64-bit integers.")
    values = models.BinaryField(help_text="Little-endian 64-bit floats.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["series", "index"], name="one_chunk_per_index")]

    def __str__(self) -> str:
        return f"{self.series_id}: {self.index}"
