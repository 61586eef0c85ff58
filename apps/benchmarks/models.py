from django.db import models
from django.urls import reverse

from apps.accounts.models import User
from apps.campaigns.models import Campaign
from apps.ids import ids_with
from apps.ledger.models import Evidence, Timestamped
from apps.projects.models import Session

job_id = ids_with("job")


class PackFolder(Timestamped):
    """A task pack on the server, or a folder of them."""

    path = models.TextField(unique=True, help_text="The full path of a pack, or of a folder that holds packs.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.path


class DispatchJob(models.Model):
    """Work that one agent hands to a new conversation, which its own host opens. It says nothing about a verdict."""

    class State(models.TextChoices):
        PREPARED = "prepared"
        DISPATCHED = "dispatched"
        BOUND = "bound"

    id = models.CharField(primary_key=True, max_length=32, default=job_id)
    session = models.ForeignKey(Session, models.PROTECT, related_name="+")
    title = models.CharField(max_length=200)
    workspace = models.TextField(help_text="Where the new conversation works, on its host's machine.")
    max_minutes = models.FloatField()
    product_version = models.CharField(max_length=50)
    pack = models.CharField(max_length=200, blank=True)
    pack_version = models.CharField(max_length=200, blank=True)
    prompt = models.ForeignKey(Evidence, models.PROTECT, related_name="+")
    state = models.CharField(max_length=16, choices=State, default=State.PREPARED)
    host = models.CharField(max_length=200, blank=True)
    native_id = models.CharField(max_length=200, blank=True, help_text="The host's id for the conversation.")
    receipt = models.ForeignKey(Evidence, models.PROTECT, null=True, blank=True, related_name="+")
    campaign = models.OneToOneField(Campaign, models.PROTECT, null=True, blank=True, related_name="+")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    dispatched_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("dispatch-job", args=[self.id])

    @property
    def stream(self) -> str:
        return self.session.project_id


class DispatchRecord(Timestamped):
    """What the agent that dispatched a job reported about its conversation."""

    job = models.ForeignKey(DispatchJob, models.PROTECT, related_name="records")
    observation = models.ForeignKey(Evidence, models.PROTECT, related_name="+")
    usage = models.JSONField(null=True, blank=True)
    artifacts = models.JSONField(default=list, help_text="The name, hash and size of each.")
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"Record {self.pk} of {self.job_id}"


def registered_folders() -> list[str]:
    return list(PackFolder.objects.values_list("path", flat=True))
