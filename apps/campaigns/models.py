from functools import cached_property
from pathlib import Path

from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.accounts.models import User
from apps.agents.models import Task
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Facts, Kind, Verdict
from apps.ids import ids_with
from apps.ledger.models import Evidence, HasPage, Leased, Named, Timestamped
from apps.projects.models import Session

campaign_id = ids_with("cmp")
attempt_id = ids_with("att")


class Campaign(Named, HasPage):
    """A frozen protocol, with rounds and one final."""

    class State(models.TextChoices):
        ACTIVE = "active"
        BLOCKED = "blocked"
        COMPLETED = "completed"

    id = models.CharField(primary_key=True, max_length=32, default=campaign_id)
    session = models.ForeignKey(Session, models.PROTECT, related_name="campaigns")
    name = models.CharField(max_length=255)
    directory = models.TextField()
    one_off = models.BooleanField(default=False, help_text="A single comparison. It is listed with no campaigns.")
    origin = models.CharField(max_length=200, blank=True, db_index=True, help_text="The ready-made task, if any.")
    agent = models.CharField(max_length=200, blank=True, help_text="Who made its rounds, or `mixed`.")
    model = models.CharField(max_length=200, blank=True, help_text="That agent's model, or `mixed`.")
    plan_json = models.JSONField("plan")
    arguments = models.JSONField(null=True, editable=False, help_text="What it was started with, to start it again.")
    plan_sha256 = models.CharField(max_length=64)
    frozen_signature = models.CharField(max_length=64, blank=True, help_text="Of the files' stat, when last hashed.")
    state = models.CharField(max_length=16, choices=State, default=State.ACTIVE, db_index=True)
    blocked_reason = models.TextField(blank=True)
    drifted = models.BooleanField(default=False)
    completed_rounds = models.PositiveIntegerField(default=0)
    waited_seconds = models.FloatField(default=0, help_text="For which all its attempts waited for their machines.")
    waits_counted_at = models.DateTimeField(default=timezone.now, help_text="Up to when that has been added up.")
    best = models.ForeignKey("Attempt", models.PROTECT, null=True, blank=True, related_name="+")
    latest = models.ForeignKey(
        "Attempt", models.PROTECT, null=True, blank=True, related_name="+", help_text="Its last round or final."
    )
    folder_due_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="Empty while it is current.")
    folder_problem = models.TextField(blank=True, help_text="Why the folder could not be written.")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-created_at"]

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate(self.plan_json)

    def get_absolute_url(self) -> str:
        return f"/campaigns/{self.id}"  # reverse() would import every view, which takes longer than a round

    @property
    def path(self) -> Path:
        return Path(self.directory)

    @property
    def url(self) -> str:
        return settings.PUBLIC_URL + self.get_absolute_url()

    @property
    def stream(self) -> str:
        return self.session.project_id

    @property
    def final_has_begun(self) -> bool:
        return self.latest is not None and self.latest.kind == Kind.FINAL

    @property
    def hides_scores(self) -> bool:
        """Whether frozen files had changed when `drift.check` last ran."""
        return self.drifted or (self.state == self.State.COMPLETED and bool(self.blocked_reason))

    @property
    def needs_no_folder(self) -> bool:
        """True of a finished comparison in the data directory. Its folder may be cleaned; an export rebuilds it."""
        return self.state == self.State.COMPLETED and self.path == Path(settings.HOME, "runs", self.id)

    def open_pilots(self) -> "list[Pilot]":
        return list(self.pilots.exclude(task__state__in=Task.ENDED).select_related("task").order_by("id"))

    def pending(self) -> "models.QuerySet[Attempt]":
        return self.attempts.filter(verdict="")

    def unresumed(self) -> "models.QuerySet[Attempt]":
        """The inconclusive attempts that block it."""
        return self.attempts.filter(kind__in=[Kind.ROUND, Kind.FINAL], verdict=Verdict.INCONCLUSIVE, resume_reason="")

    def lost_attempt(self) -> "Attempt | None":
        """One of those that may have left something running."""
        return self.unresumed().filter(outcome__cleanup_unknown=True).first()

    def rounds(self) -> "models.QuerySet[Attempt]":
        """The attempts that use a round: each has a number of its own."""
        return self.attempts.filter(kind=Kind.ROUND).exclude(verdict=Verdict.INCONCLUSIVE)


class Attempt(Timestamped, Leased):
    """A round, a try at the final, a check or a profile. It is pending until it has a verdict, which never changes."""

    class Stage(models.TextChoices):
        QUEUED = "queued", "Waiting for one of the campaign's Runners"
        MEASURING = "measuring"
        PASSED = "passed", "Waiting to be held against the best"
        PROMOTING = "promoting", "Being held against the best"

    id = models.CharField(primary_key=True, max_length=32, default=attempt_id)
    campaign = models.ForeignKey(Campaign, models.PROTECT, related_name="attempts")
    kind = models.CharField(max_length=8, choices=[(kind.value, kind.value) for kind in Kind])
    number = models.PositiveIntegerField(help_text="Among those of its kind; 0 for the final.")
    tries = models.PositiveIntegerField(help_text="1, and one more after each resume.")
    note = models.TextField(blank=True, help_text="A round's hypothesis, or the reason for the final.")
    parent = models.PositiveIntegerField(
        default=0, help_text="The round that it began from, or is of; 0: the baseline."
    )
    stage = models.CharField(max_length=16, choices=Stage, default=Stage.QUEUED)
    runner = models.CharField(max_length=64, blank=True, help_text="Empty while it is queued.")
    places = models.JSONField(default=list, help_text="The Runners that it may be given.")
    changes = models.JSONField(help_text="How the candidate's manifest differs from the baseline's.")
    facts_json = models.JSONField("facts")
    usage = models.JSONField(null=True, blank=True)
    due_at = models.DateTimeField(null=True, db_index=True, help_text="Empty once settled and written to the folder.")
    verdict = models.CharField(max_length=16, blank=True, choices=[(v.value, v.value) for v in Verdict])
    outcome = models.JSONField(null=True, blank=True, help_text="The judgement, without its samples.")
    observation = models.ForeignKey(Evidence, models.PROTECT, null=True, blank=True, related_name="+")
    resume_reason = models.TextField(blank=True)
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    settled_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["created_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["campaign"], condition=models.Q(verdict="", stage="promoting"), name="one_promotion_at_a_time"
            ),
            models.UniqueConstraint(fields=["campaign", "kind", "number", "tries"], name="one_attempt_per_try"),
        ]

    def __str__(self) -> str:
        return title(Kind(self.kind), self.number, self.tries)

    @cached_property
    def facts(self) -> Facts:
        return Facts.model_validate(self.facts_json)

    @cached_property
    def plan(self) -> Plan:
        """The campaign's plan, as it applies on this attempt's Runner."""
        return self.campaign.plan.on(self.runner)

    @property
    def folder(self) -> str:
        """Its path in the campaign's directory. An inconclusive try gets a `-try-N` suffix."""
        if Kind(self.kind).is_aside:
            return f"{self.kind}s/{self.number:03}"
        if self.kind == Kind.RUN:
            return "run"
        name = "final" if self.kind == Kind.FINAL else f"rounds/{self.number:03}"
        return f"{name}-try-{self.tries}" if self.verdict == Verdict.INCONCLUSIVE else name


class Pilot(Timestamped):
    """The link from a campaign to a Task that runs it on autopilot. It applies until the Task ends."""

    campaign = models.ForeignKey(Campaign, models.PROTECT, related_name="pilots")
    task = models.OneToOneField(Task, models.PROTECT, related_name="+")
    began_from = models.PositiveIntegerField(
        default=0, help_text="The round whose files it was given; 0: the baseline."
    )
    counted = models.PositiveIntegerField(default=0, help_text="The last turn whose tokens a round has been given.")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.task_id

    @property
    def candidate(self) -> Path:
        return Path(self.task.directory, "candidate")


class Delivery(Timestamped):
    """Passages that a campaign's agent was given."""

    campaign = models.ForeignKey(Campaign, models.PROTECT, related_name="deliveries")
    context = models.ForeignKey(Evidence, models.PROTECT, related_name="+")
    round = models.PositiveIntegerField(null=True, help_text="The next that was submitted. Empty until then.")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return self.context_id


def title(kind: Kind, number: int, tries: int) -> str:
    return f"{kind.title()} {number or ''}".strip() + (f", try {tries}" if tries > 1 else "")
