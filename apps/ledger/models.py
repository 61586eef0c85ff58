"""The abstract models that every app builds on, and the ledger's own tables."""

from typing import Any

from django.db import models
from django.urls import reverse


class Timestamped(models.Model):
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True


class Named(models.Model):
    """A row that is shown by its `name` field."""

    name: Any

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return str(self.name)


class HasPage(models.Model):
    """A row with a page of its own, whose route has the model's name in lower case."""

    class Meta:
        abstract = True

    def get_absolute_url(self) -> str:
        return reverse(self._meta.model_name, args=[self.pk])


class Leased(models.Model):
    """A row on which one process at a time works. See leases.py."""

    lease_holder = models.CharField(max_length=300, blank=True, editable=False)
    lease_until = models.DateTimeField(null=True, editable=False)
    fence = models.PositiveBigIntegerField(default=0, editable=False)

    class Meta:
        abstract = True


class Evidence(Timestamped):
    """Bytes worth citing, stored once under their SHA-256."""

    sha256 = models.CharField(primary_key=True, max_length=64)
    size = models.PositiveBigIntegerField()

    class Meta:
        verbose_name_plural = "evidence"

    def __str__(self) -> str:
        return self.sha256


class Event(Timestamped):
    """One state change. Events are appended, and never edited."""

    stream = models.CharField(max_length=64, help_text="Whose readers may see it: a Project's id.")
    subject = models.CharField(max_length=64, help_text="The id of what changed.")
    kind = models.CharField(max_length=64)
    actor = models.CharField(max_length=150, blank=True, help_text="A user's name; empty for the server itself.")
    data = models.JSONField(default=dict)

    class Meta:
        indexes = [models.Index(fields=["stream", "id"]), models.Index(fields=["subject", "id"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}"


class Request(Timestamped):
    """A request that was carried out, and what it gave."""

    scope = models.CharField(max_length=100)
    request_id = models.CharField(max_length=200)
    fingerprint = models.CharField(max_length=64)
    receipt = models.JSONField(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "request_id"], name="one_request_per_id")]

    def __str__(self) -> str:
        return self.request_id


class Duty(Named, Leased):
    """A job that one process does for the whole lab."""

    name = models.CharField(primary_key=True, max_length=64)

    class Meta:
        verbose_name_plural = "duties"
