from django.contrib import admin

from apps.accounts.admin_actions import for_each
from apps.sweeps.lifecycle import stop
from apps.sweeps.models import Sweep, Trial
from apps.web.admin import ReadOnlyAdmin


@admin.register(Sweep)
class SweepAdmin(ReadOnlyAdmin):
    list_display = ["id", "group", "project", "status", "sampler", "pruner", "trial_count", "trouble", "created_at"]
    list_filter = ["status", "needs_person", "sampler", "pruner"]
    search_fields = ["id", "group", "task__id"]
    exclude = ["sealed_template"]
    actions = [for_each("Cancel the selected sweeps", stop.cancel, "Asked to stop")]


@admin.register(Trial)
class TrialAdmin(ReadOnlyAdmin):
    list_display = ["sweep", "number", "status", "value", "step", "experiment_id", "problem"]
    list_filter = ["status"]
    search_fields = ["sweep__id", "sweep__group", "experiment__id"]
    ordering = ["-id"]
