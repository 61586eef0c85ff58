"""The Platforms page of the System settings."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from apps.accounts.users import caller_of
from apps.errors import Invalid, NotFound
from apps.experiments.platform_forms import SetupForm
from apps.experiments.platforms import registry
from apps.experiments.setup import setups
from apps.experiments.setup.platform_status import Platforms
from apps.runners import access
from apps.web.pages import refusal_as_message


@require_GET
def platforms(request: HttpRequest) -> HttpResponse:
    context = {"platforms": Platforms.of(caller_of(request)).platforms, "hosts": access.hosts()}
    return render(request, "experiments/platforms.html", context)


@require_http_methods(["GET", "POST"])
def configure(request: HttpRequest, name: str) -> HttpResponse:
    access.require_human_staff(caller_of(request), setups.MANAGE_PLATFORMS)
    form = SetupForm(request.POST or None, name)
    if form.is_valid():
        try:
            setups.change(caller_of(request), name, form.arguments())
            return redirect(registry.setup_of(name))
        except (Invalid, NotFound) as refusal:
            form.show(refusal)
    context = {"form": form, "name": name, "summary": registry.installed()[name].summary}
    return render(request, "experiments/platform.html", context, status=400 if form.errors else 200)


@require_POST
def check(request: HttpRequest, name: str) -> HttpResponse:
    with refusal_as_message(request):
        setups.check(caller_of(request), name, request.POST.get("runner"))
    return redirect(registry.setup_of(name))
