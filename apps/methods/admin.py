from functools import partial

from django.contrib import admin

from apps.accounts.admin_actions import for_each
from apps.methods import authorizations, scopes
from apps.methods.arguments import RefuseArguments, RollBackArguments
from apps.methods.biomni import serving
from apps.methods.execution import running
from apps.methods.models import ActorToken, Artifact, Authorization, Job, Link, Memory, Pace, Record, Scope
from apps.web.admin import ReadOnlyAdmin


@admin.register(Scope)
class ScopeAdmin(ReadOnlyAdmin):
    list_display = ["name", "method", "revision", "jobs_started", "session", "created_by", "created_at"]
    list_filter = ["method", "created_at"]
    search_fields = ["name", "id", "run_id"]
    exclude = ["surroundings"]  # its variables may hold keys
    _roll_back = partial(serving.roll_back, given=RollBackArguments())
    actions = [for_each("Roll back the deployments of the selected scopes", _roll_back, "Rolling back")]


@admin.register(ActorToken)
class ActorTokenAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "scope", "created_at", "revoked_at"]
    list_filter = [("revoked_at", admin.EmptyFieldListFilter), "actor"]
    search_fields = ["scope__name"]
    actions = [for_each("Revoke the selected tokens", scopes.revoke, "Revoked")]


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    list_display = ["title", "id", "scope", "state", "seconds", "created_at"]
    list_filter = ["state", "kind", "created_at"]
    search_fields = ["id", "title", "scope__name"]
    actions = [for_each("Cancel the selected jobs", running.cancel, "Asked to cancel")]


@admin.register(Authorization)
class AuthorizationAdmin(ReadOnlyAdmin):
    list_display = ["title", "scope", "state", "used", "uses", "expires_at", "decided_by"]
    list_filter = ["decision", "purpose"]
    search_fields = ["id", "title", "scope__name"]
    _refuse = partial(authorizations.refuse, given=RefuseArguments())
    actions = [for_each("Refuse or revoke the selected authorisations", _refuse, "Ended")]


@admin.register(Artifact)
class ArtifactAdmin(ReadOnlyAdmin):
    list_display = ["id", "scope", "kind", "subject", "actor", "hold", "created_at"]
    list_filter = ["created_at"]
    search_fields = ["=id", "=subject", "scope__name"]


@admin.register(Record)
class RecordAdmin(ReadOnlyAdmin):
    list_display = ["key", "kind", "scope"]
    list_filter = ["kind"]
    search_fields = ["key", "scope__name"]


@admin.register(Memory)
class MemoryAdmin(ReadOnlyAdmin):
    list_display = ["key", "shelf", "scope", "model"]
    list_filter = ["model"]
    search_fields = ["text", "scope__name"]


@admin.register(Link)
class LinkAdmin(ReadOnlyAdmin):
    list_display = ["tail", "relation", "head", "scope"]
    list_filter = ["relation"]
    search_fields = ["tail", "head", "scope__name"]


@admin.register(Pace)
class PaceAdmin(ReadOnlyAdmin):
    list_display = ["service", "next_at"]
    list_filter = ["service"]
    search_fields = ["service"]
