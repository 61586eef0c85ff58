"""What being staff allows in the admin, however one became staff."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import Permission

STAFF_PERMISSIONS = (
    *("view_project", "view_grantedroot", "add_grantedroot", "delete_grantedroot"),
    *("view_privatepath", "delete_privatepath", "view_sharing"),
    *("view_harness", "add_harness", "change_harness", "delete_harness"),
    *("view_packfolder", "add_packfolder", "delete_packfolder"),
    *("view_host", "change_host", "delete_host"),
    *("view_setup", "change_setup", "view_account", "change_account"),
)


class StaffBackend(ModelBackend):
    def get_user_permissions(self, user_obj: Any, obj: Any = None) -> set[str]:
        own = super().get_user_permissions(user_obj, obj)
        if obj or not (user_obj.is_active and user_obj.is_staff):
            return own
        rows = Permission.objects.filter(codename__in=STAFF_PERMISSIONS)
        return own | {f"{app}.{name}" for app, name in rows.values_list("content_type__app_label", "codename")}
