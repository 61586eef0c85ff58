from typing import Any

from django.db import models
from django.urls import reverse

from apps.accounts import vault
from apps.accounts.models import Token, User
from apps.agents.models import Task, Turn
from apps.experiments.models import Experiment
from apps.ids import ids_with
from apps.ledger.models import Leased, Timestamped
from apps.projects.models import Project, Session

sweep_id = ids_with("swp")


class Sweep(Leased, Timestamped):
    """A search for the best parameters of one command. Its trials are the experiments of its group."""

    class Status(models.TextChoices):
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        STOPPED = "stopped"
        FAILED = "failed"
        CANCELLED = "cancelled"

    id = models.CharField(primary_key=True, max_length=32, default=sweep_id, editable=False)
    task = models.ForeignKey(Task, models.PROTECT, related_name="sweeps")
    # Copied from the Task, so that lists need no join.
    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    session = models.ForeignKey(Session, models.PROTECT, related_name="+")
    group = models.CharField(max_length=200)
    prefix = models.CharField(max_length=100, help_text="Of its trials' names.")

    command = models.TextField(help_text="As it is shown, with keys masked.")
    sealed_template = models.TextField(help_text="Encrypted, since a variable may hold a key.")
    space = models.JSONField()
    metric = models.CharField(max_length=200)
    goal = models.CharField(max_length=8)
    sampler = models.CharField(max_length=16)
    seed = models.PositiveIntegerField()
    pruner = models.CharField(max_length=16)
    warmup_steps = models.PositiveBigIntegerField(null=True, help_text="If not given, empty until a trial succeeds.")
    trial_count = models.PositiveIntegerField()
    parallel = models.PositiveIntegerField()
    max_failures = models.PositiveIntegerField()

    # Each trial is submitted with the rights of the credential that started the sweep, as they are by then.
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    at_console = models.BooleanField()
    token = models.ForeignKey(Token, models.PROTECT, null=True, related_name="+")
    turn = models.ForeignKey(Turn, models.PROTECT, null=True, related_name="+")

    status = models.CharField(max_length=16, choices=Status, default=Status.RUNNING)
    ending = models.CharField(
        max_length=16, choices=Status, blank=True, help_text="If set, no trial starts, and it will end as this."
    )
    reason = models.TextField(blank=True, help_text="Why it ends early, or has failed.")
    trouble = models.TextField(blank=True, help_text="What holds it up just now.")
    needs_person = models.BooleanField(default=False, help_text="It waits only for trials that are lost.")
    due_at = models.DateTimeField(null=True, db_index=True, help_text="The next look. Empty once it has ended.")
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at", "id"]
        constraints = [models.UniqueConstraint(fields=["project", "group"], name="one_sweep_per_group")]

    def __str__(self) -> str:
        return self.group

    def get_absolute_url(self) -> str:
        return reverse("sweep-page", args=[self.pk])

    @property
    def template(self) -> dict[str, Any]:
        """The arguments that all its trials share, with their placeholders."""
        return dict(vault.unseal(self.sealed_template))

    @property
    def has_ended(self) -> bool:
        return self.status != self.Status.RUNNING


class Trial(models.Model):
    """One set of a sweep's parameters. It is stored before its experiment is submitted."""

    class Status(models.TextChoices):
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        PRUNED = "pruned"
        FAILED = "failed"
        CANCELLED = "cancelled"

    sweep = models.ForeignKey(Sweep, models.CASCADE, related_name="trials", db_index=False)
    number = models.PositiveIntegerField(help_text="From 1.")
    params = models.JSONField()
    experiment = models.OneToOneField(Experiment, models.PROTECT, null=True, related_name="+")
    status = models.CharField(max_length=16, choices=Status, default=Status.RUNNING)
    value = models.FloatField(null=True, help_text="Its last value of the sweep's metric.")
    step = models.BigIntegerField(null=True, help_text="The last step of that curve.")
    problem = models.TextField(blank=True, help_text="Why it failed, or was pruned.")

    points_read = models.PositiveBigIntegerField(default=0)
    checkpoints = models.JSONField(default=list, help_text="The steps and values that the pruner compares.")
    judged = models.PositiveIntegerField(default=0, help_text="How many checkpoints the pruner has seen.")
    rungs = models.JSONField(default=dict, help_text="What successive halving has noted about it.")
    pruned_step = models.BigIntegerField(null=True, help_text="Where the pruner decided to stop it.")

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["sweep", "number"], name="one_trial_per_number")]

    def __str__(self) -> str:
        return f"{self.sweep.prefix}-{self.number}"

    @property
    def request_id(self) -> str:
        """Its experiment's. However often the trial is submitted, this id makes one experiment."""
        return f"{self.sweep_id}-{self.number}"
