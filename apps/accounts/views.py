import time
from typing import Any

from django import forms
from django.contrib import auth, messages
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from apps.accounts import tokens
from apps.accounts.models import Token, User
from apps.accounts.users import caller_of
from apps.web.pages import render_secret

SIGNED_IN_BY_LINK_AT = "signed_in_by_link_at"
RESET_SECONDS = 3600


class TokenForm(forms.Form):
    name = forms.CharField(max_length=200, label="What it is for")
    project_id = forms.TypedChoiceField(required=False, empty_value=None, label="Kind")
    days = forms.IntegerField(min_value=1, max_value=3650, required=False, label="Days to last (optional)")
    experiment_mcp = forms.BooleanField(required=False, label="May submit experiments over MCP (experimentMcp)")

    def __init__(self, user: User, data: Any = None) -> None:
        """An agent token comes first, so that the narrower kind is the default."""
        projects = [membership.project for membership in user.memberships.select_related("project")]
        kinds = [(project.id, f"Agent, in {project.name}") for project in projects]
        super().__init__(data, initial={"project_id": projects[0].id if projects else None})
        self.fields["project_id"].choices = [*kinds, ("", "Personal")]  # type: ignore[attr-defined]


@login_not_required
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def sign_in_by_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Only a button uses the link up, since chat programs and mail filters open links before their reader does."""
    if request.method != "POST" and (owner := tokens.owner_of_link(secret)):
        return render(request, "accounts/link.html", {"owner": owner})
    if request.method == "POST" and (user := tokens.redeem(secret)):
        auth.login(request, user)
        request.session[SIGNED_IN_BY_LINK_AT] = time.time()
    elif not request.user.is_authenticated:
        messages.error(request, "That link was used already, or has expired.")
        return redirect("sign-in")
    if "set_password" in request.POST:
        return redirect("password")
    target = request.GET.get("next", "")
    return redirect(target if target.startswith("/") and url_has_allowed_host_and_scheme(target, None) else "overview")


@never_cache
def account(request: HttpRequest) -> HttpResponse:
    user = caller_of(request).user
    form = TokenForm(user, request.POST or None)
    live = user.tokens.filter(revoked_at=None).exclude(purpose=Token.Purpose.SIGN_IN).select_related("project")
    if form.is_valid():
        _, secret = tokens.issue(user, by=caller_of(request), **form.cleaned_data)
        context = {"form": TokenForm(user), "secret": secret, "tokens": live}
        return render_secret(request, "accounts/account.html", context, request.path)
    return render(request, "accounts/account.html", {"form": form, "tokens": live}, status=400 if form.errors else 200)


@require_POST
def revoke_token(request: HttpRequest, token_id: str) -> HttpResponse:
    tokens.revoke(token_id, caller_of(request).user.tokens.all(), caller_of(request))
    messages.success(request, "The token is revoked.")
    return redirect("account")


class PasswordView(SuccessMessageMixin, auth_views.PasswordChangeView):  # type: ignore[type-arg]
    template_name = "accounts/password.html"
    success_url = reverse_lazy("account")
    success_message = "Your password is set."

    def get_form_class(self) -> Any:
        """Someone who has just used a sign-in link may have no old password, or have forgotten it."""
        by_link = time.time() - self.request.session.get(SIGNED_IN_BY_LINK_AT, 0) < RESET_SECONDS
        has_password = caller_of(self.request).user.has_usable_password()
        return PasswordChangeForm if has_password and not by_link else SetPasswordForm

    def form_valid(self, form: Any) -> HttpResponse:
        self.request.session.pop(SIGNED_IN_BY_LINK_AT, None)
        return super().form_valid(form)
