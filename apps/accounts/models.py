from typing import Any

from django.contrib.auth.models import AbstractUser
from django.db import models, transaction
from django.utils import timezone

from apps.accounts.signals import changed
from apps.ids import ids_with

token_id = ids_with("tok")


class User(AbstractUser):
    def save(self, *args: Any, **kwargs: Any) -> None:
        """Setting a password, by any route, revokes the sign-in links that were made before it."""
        if self._state.adding or getattr(self, "_password", None) is None:  # which only `set_password` fills in
            super().save(*args, **kwargs)
            return
        with transaction.atomic():
            super().save(*args, **kwargs)
            self.tokens.filter(purpose=Token.Purpose.SIGN_IN, revoked_at=None).update(revoked_at=timezone.now())
            self.record("user.password_set", None)

    def record(self, kind: str, by: object, **data: Any) -> None:
        """Add an event about this user to the audit trail."""
        changed.send(User, subject=f"user_{self.pk}", kind=kind, by=by, data={"user": self.username, **data})


class Token(models.Model):
    """A secret that stands for a user. Only its hash is stored."""

    class Purpose(models.TextChoices):
        API = "api", "Personal: API and MCP"
        AGENT = "agent", "Agent: MCP in one Project"
        SIGN_IN = "sign_in", "One sign-in"

    id = models.CharField(primary_key=True, max_length=32, default=token_id, editable=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=200, blank=True)
    purpose = models.CharField(max_length=16, choices=Purpose, default=Purpose.API, editable=False)
    project = models.ForeignKey("projects.Project", models.CASCADE, null=True, editable=False, related_name="+")
    experiment_mcp = models.BooleanField("experimentMcp", default=False, editable=False)
    # May manage users, tokens, harnesses and grants. False for tokens from release 0.1.0, which agents may hold.
    may_administer = models.BooleanField(default=True, editable=False)
    parent = models.ForeignKey("self", models.CASCADE, null=True, editable=False, related_name="children")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, editable=False)
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-created_at"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(purpose="agent") ^ models.Q(project=None), name="only_agent_tokens_have_a_project"
            )
        ]

    def __str__(self) -> str:
        return self.name or self.id


class SignInTry(models.Model):
    """A recent sign-in with a password, which has not succeeded."""

    name_digest = models.CharField(max_length=64, db_index=True)  # people type passwords into that field too
    address = models.CharField(max_length=64, db_index=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        verbose_name_plural = "sign-in tries"

    def __str__(self) -> str:
        return self.address
