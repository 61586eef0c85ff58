from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse

from apps.accounts.models import User
from apps.ids import ids_with
from apps.ledger.models import Evidence, Named, Timestamped
from apps.runners.daemon.processes import endings

LOCAL = "local"  # the Runner on the server's own machine, which has no row
LAB = "lab"  # the stream of events that belong to no Project
host_id = ids_with("rnr")
environment_id = ids_with("env")
revision_id = ids_with("rev")


class Host(Named, Timestamped):
    """A remote machine in the catalog. Its id is its Runner's id."""

    class Kind(models.TextChoices):
        SSH = "ssh", "SSH"
        DIRECT = "direct", "Self-managed"

    class State(models.TextChoices):
        NEW = "new", "Not yet probed"
        CONNECTED = "connected"
        UNREACHABLE = "unreachable"
        KEY_UNTRUSTED = "host_key_untrusted", "Host key not yet trusted"
        KEY_CHANGED = "host_key_changed", "Host key changed"
        REFUSED = "credentials_refused"
        UNUSABLE = "unusable"

    id = models.CharField(primary_key=True, max_length=32, default=host_id, editable=False)
    name = models.CharField(max_length=64)
    kind = models.CharField(max_length=16, choices=Kind)
    protocol = models.CharField(max_length=8)
    address = models.CharField(max_length=255)
    port = models.PositiveIntegerField()
    username = models.CharField(max_length=255, blank=True)
    proxy_jump = models.CharField(max_length=1000, blank=True)
    python = models.CharField(max_length=500, blank=True)
    data_dir = models.CharField(max_length=500, blank=True)
    sealed_secrets = models.TextField(editable=False)
    trusted_keys = models.JSONField(default=dict, help_text="The accepted host key of each address and port.")
    generation = models.PositiveIntegerField(default=0, help_text="Goes up with each change to the way in.")
    restricted = models.BooleanField(default=False, help_text="Only staff and the allowed users may run work on it.")
    allowed_users = models.ManyToManyField(User, blank=True, related_name="+")

    state = models.CharField(max_length=32, choices=State, default=State.NEW)
    problem = models.TextField(blank=True)
    offered_key = models.JSONField(null=True, help_text="The host key that was refused.")
    failures = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, help_text="When it is probed next.")
    probed_at = models.DateTimeField(null=True)
    facts = models.JSONField(null=True, help_text="From its last probe that succeeded.")
    version = models.CharField(max_length=100, blank=True)
    clock_offset_ms = models.BigIntegerField(null=True)
    provisioned = models.BooleanField(null=True, help_text="Whether it has micromamba. Empty until we have looked.")
    provisioner_problem = models.TextField(blank=True)
    log = models.JSONField(default=list)

    class Meta:
        verbose_name = "machine"
        ordering = [Lower("name")]
        constraints = [models.UniqueConstraint(Lower("name"), name="one_machine_per_name")]

    def get_absolute_url(self) -> str:
        return f"{reverse('runners')}#{self.id}"

    @property
    def available(self) -> bool:
        return self.state == self.State.CONNECTED


class Sharing(models.Model):
    """What staff have opened to every Project on one Runner, which may be `local`."""

    runner = models.CharField(primary_key=True, max_length=64)
    read_only_folders = models.JSONField(default=dict, help_text="Each folder, with the links on the way to it.")
    allow_unsandboxed = models.BooleanField(
        default=False, help_text="With no sandbox, all may run code, not only staff."
    )

    class Meta:
        ordering = ["runner"]
        verbose_name = verbose_name_plural = "machine sharing"

    def __str__(self) -> str:
        return self.runner

    @classmethod
    def of(cls, runner: str) -> "Sharing":
        """A Runner's sharing, which is an unsaved default if staff have never changed it."""
        return cls.objects.filter(runner=runner).first() or cls(runner=runner)

    @property
    def shown(self) -> list[str]:
        return [path for folder, links in self.read_only_folders.items() for path in (folder, *links)]


class PackageSources(models.Model):
    """The lab's one preference for where packages come from."""

    id = models.PositiveIntegerField(primary_key=True, default=1, editable=False)
    conda_channels = models.JSONField()
    pip_index_url = models.CharField(max_length=500, blank=True)

    class Meta:
        verbose_name_plural = "package sources"

    def __str__(self) -> str:
        return "Package sources"


class Environment(Named, Timestamped):
    class Language(models.TextChoices):
        PYTHON = "python"
        R = "r"

    id = models.CharField(primary_key=True, max_length=32, default=environment_id, editable=False)
    runner = models.CharField(max_length=64)
    name = models.CharField(max_length=64)
    language = models.CharField(max_length=16, choices=Language)
    current = models.ForeignKey("Revision", models.PROTECT, null=True, related_name="+")
    deleted = models.BooleanField(default=False, help_text="Its revisions stay, since Executions name them.")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")

    class Meta:
        ordering = [Lower("name"), "id"]
        constraints = [
            models.UniqueConstraint(
                "runner", Lower("name"), condition=models.Q(deleted=False), name="one_environment_per_name"
            )
        ]


class Revision(Timestamped):
    """One change to an Environment. It is built in a folder of its own, which then never changes."""

    class Action(models.TextChoices):
        CREATE = "create"
        INSTALL = "install"
        UNINSTALL = "uninstall"

    class State(models.TextChoices):
        BUILDING = "building"
        READY = "ready"
        FAILED = "failed"

    id = models.CharField(primary_key=True, max_length=32, default=revision_id, editable=False)
    environment = models.ForeignKey(Environment, models.PROTECT, related_name="revisions", db_index=False)
    number = models.PositiveIntegerField()
    action = models.CharField(max_length=16, choices=Action)
    asked = models.JSONField(help_text="The packages that were named.")
    state = models.CharField(max_length=16, choices=State, default=State.BUILDING, db_index=True)
    problem = models.TextField(blank=True)
    packages = models.JSONField(default=list)
    prefix = models.CharField(max_length=1000)
    on_disk = models.BooleanField(default=True)
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["environment_id", "-number"]
        constraints = [models.UniqueConstraint(fields=["environment", "number"], name="one_revision_per_number")]

    def __str__(self) -> str:
        return f"{self.environment} r{self.number}"


class Execution(Timestamped):
    """One durable run on a Runner: a block of steps, or a job."""

    class State(models.TextChoices):
        NEW = "new", "Not yet started"
        QUEUED = "queued", "Waiting for the machine"
        RUNNING = "running"
        ENDED = "ended"
        LOST = "lost", "Lost: it left no exit record"

    LIVE = (State.NEW, State.QUEUED, State.RUNNING)

    id = models.CharField(primary_key=True, max_length=64)
    runner = models.CharField(max_length=64)
    owner = models.CharField(max_length=64, db_index=True, help_text="The id of what asked for it.")
    stream = models.CharField(max_length=64, db_index=True, help_text="Where its events go.")
    subject = models.CharField(max_length=64, help_text="What its events are about.")
    block = models.JSONField()
    revision = models.ForeignKey(Revision, models.PROTECT, null=True, help_text="Of the environment that it ran in.")
    state = models.CharField(max_length=16, choices=State, default=State.NEW, db_index=True)
    waiting_for = models.CharField(max_length=200, blank=True, help_text="While it is queued.")
    cancel_unsent = models.BooleanField(default=False, help_text="A cancellation has yet to reach its Runner.")
    steps_done = models.PositiveIntegerField(default=0)
    ending = models.JSONField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.id


class Step(Named):
    """One process of an Execution, once it has ended."""

    execution = models.ForeignKey(Execution, models.PROTECT, related_name="steps", db_index=False)
    index = models.PositiveIntegerField()
    name = models.CharField(max_length=100)
    started_at = models.DateTimeField()
    seconds = models.FloatField()
    usage = models.JSONField(null=True, help_text="Its process tree's CPU time, peak memory and waiting.")
    exit_code = models.IntegerField(null=True, help_text="Empty when the Runner ended it.")
    changed = models.JSONField(default=list, help_text="Sealed files that were found changed after it.")
    changed_by = models.PositiveIntegerField(null=True, help_text="The index of the step that changed them.")
    result_problem = models.TextField(blank=True)
    result = models.ForeignKey(Evidence, models.PROTECT, null=True, related_name="+")
    stdout = models.ForeignKey(Evidence, models.PROTECT, null=True, related_name="+")
    stderr = models.ForeignKey(Evidence, models.PROTECT, null=True, related_name="+")

    class Meta:
        ordering = ["execution_id", "index"]
        constraints = [models.UniqueConstraint(fields=["execution", "index"], name="one_record_per_step")]

    @property
    def remarks(self) -> str:
        """Sentences on how the step ended, or nothing."""
        how = endings.how_killed(self.exit_code, self.usage)
        return f"{f'It {how}.' if how else ''} {endings.what_it_left(self.usage)}".strip()
