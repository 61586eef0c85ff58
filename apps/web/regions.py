"""The template tags that divide a live page into regions, so that an event renders only those that it changes.

    {% region "tasks" on "task turn.started -task.progress" %} ... {% endregion %}

A region names kinds of events, whole or by the word before their dot, and a minus exempts one kind. An event that any
of a page's regions names renders just the regions that it changes. Any other event renders the whole page. A region
sees the view's context, but no variable of a `with` or `for` around it.
"""

import functools
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django import template
from django.http import HttpRequest
from django.template.base import NodeList, Parser, Token
from django.utils.html import format_html

T = TypeVar("T")

PAGE = "page"  # the name of all that lies outside the regions
_VIEW_CONTEXT = "context of the view"  # a key that no template can name
# Pushed HTML goes to several people, so each browser fills in its own token.
_WITHOUT_CSRF = {"csrf_token": "own"}

register = template.Library()


@dataclass
class Capture:
    """Set as `request.capture`, it collects a page's parts. In each part, a region is an empty element."""

    only: Mapping[str, "Region"] | None = None  # the regions to render, or None for the whole page
    html: dict[str, str] = field(default_factory=dict)
    regions: dict[str, "Region"] = field(default_factory=dict)


class Region(template.Node):
    def __init__(self, name: str, kinds: list[str], nodelist: NodeList) -> None:
        self.name, self.kinds, self.nodelist = name, kinds, nodelist

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process finds it in its own copy of the template."""
        return _find_region, (self.origin.template_name, self.name)

    def names(self, kind: str) -> bool:
        return kind in self.kinds or kind.partition(".")[0] in self.kinds

    def is_changed_by(self, kind: str) -> bool:
        return self.names(kind) and f"-{kind}" not in self.kinds

    def render(self, context: template.Context) -> str:
        html: str = self.nodelist.render(copy(context.get(_VIEW_CONTEXT) or context))
        if capture := _capture_of(getattr(context, "request", None)):
            capture.html[self.name], capture.regions[self.name], html = html, self, ""
        return format_html('<div id="region-{0}" data-region="{0}">{1}</div>', self.name, html)


class Page(template.Node):
    def __init__(self, nodelist: NodeList) -> None:
        self.nodelist = nodelist

    def render(self, context: template.Context) -> str:
        capture = _capture_of(getattr(context, "request", None))
        with context.push(_WITHOUT_CSRF if capture else {}), context.push({_VIEW_CONTEXT: copy(context)}):
            if capture and capture.only:
                return "".join(node.render(context) for node in capture.only.values())
            html = self.nodelist.render(context)
        if capture:
            capture.html[PAGE] = html
        return html


@register.tag
def region(parser: Parser, token: Token) -> Region:
    match token.split_contents():
        case [_, name, "on", kinds] if name[0] == kinds[0] == '"' and name[1:-1] != PAGE:
            nodelist = parser.parse(["endregion"])
            parser.delete_first_token()
            return Region(name[1:-1], kinds[1:-1].split(), nodelist)
    raise template.TemplateSyntaxError(f'Write {{% region "NAME" on "KIND ..." %}}, with a name other than "{PAGE}".')


@register.tag
def page(parser: Parser, token: Token) -> Page:
    """Encloses base.html, so that nothing else is rendered when only some regions are wanted."""
    nodelist = parser.parse(["endpage"])
    parser.delete_first_token()
    return Page(nodelist)


def deferred(function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """A context value that is computed when a template first uses it, and so not for a region that does not."""
    return functools.cache(functools.partial(function, *arguments))


def each_deferred(**values: Callable[[], Any]) -> dict[str, Any]:
    return {name: deferred(value) for name, value in values.items()}


def is_only_wanted(request: HttpRequest, name: str) -> bool:
    """Whether this request renders nothing but that region."""
    capture = _capture_of(request)
    return bool(capture and capture.only and capture.only.keys() == {name})


@functools.cache
def _find_region(template_name: str, name: str) -> Region:
    nodes = template.Engine.get_default().get_template(template_name).nodelist.get_nodes_by_type(Region)
    return next(node for node in nodes if isinstance(node, Region) and node.name == name)


def _capture_of(request: HttpRequest | None) -> Capture | None:
    return getattr(request, "capture", None)
