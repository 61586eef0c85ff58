"""Sign-in with a password, on our page and the admin's alike, is limited for each name and for each address."""

from datetime import timedelta
from typing import Any

from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.accounts.models import SignInTry, User
from apps.accounts.staff import StaffBackend
from apps.errors import TooMany

MINUTES = 15
MAX_FOR_A_NAME = 10
MAX_FROM_AN_ADDRESS = 50  # a whole lab may share one


class LimitedBackend(StaffBackend):
    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **more: Any
    ) -> User | None:
        tries, address = SignInTry.objects, request.META.get("REMOTE_ADDR", "")[:64] if request else ""
        tries.filter(created_at__lt=timezone.now() - timedelta(minutes=MINUTES)).delete()
        # Stored before it is counted, so that tries in parallel see each other.
        this = tries.create(name_digest=salted_hmac("sign-in", username or "").hexdigest(), address=address)
        of_name = tries.filter(name_digest=this.name_digest)
        if of_name.count() > MAX_FOR_A_NAME or tries.filter(address=address).count() > MAX_FROM_AN_ADDRESS:
            this.delete()
            message = f"Too many sign-ins have failed. Wait {MINUTES} minutes, or ask an admin for a sign-in link."
            raise TooMany("too_many_sign_ins", message)
        if user := super().authenticate(request, username, password, **more):
            of_name.filter(address=address).delete()
        return user
