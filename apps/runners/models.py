from django.db import models

from apps.ledger.models import Evidence


class Execution(models.Model):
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
    stream = models.CharField(max_length=64, help_text="Where its events go.")
    subject = models.CharField(max_length=64, help_text="What its events are about.")
    block = models.JSONField()
    state = models.CharField(max_length=16, choices=State, default=State.NEW, db_index=True)
    steps_done = models.PositiveIntegerField(default=0)
    ending = models.JSONField(null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.id


class Step(models.Model):
    """One process of an Execution, once it has ended."""

    execution = models.ForeignKey(Execution, models.PROTECT, related_name="steps", db_index=False)
    index = models.PositiveIntegerField()
    name = models.CharField(max_length=100)
    started_at = models.DateTimeField()
    seconds = models.FloatField()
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

    def __str__(self) -> str:
        return self.name
