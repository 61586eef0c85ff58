"""Searching public literature services, and fetching their open full texts. Needs no database."""

from apps.methods.literature.lookup import MAX_RESULTS, SERVICES, can_fetch, full_text, search
from apps.methods.literature.records import Access, FullText, Page, Source
from apps.methods.literature.service import Service

__all__ = [
    "MAX_RESULTS",
    "SERVICES",
    "Access",
    "FullText",
    "Page",
    "Service",
    "Source",
    "can_fetch",
    "full_text",
    "search",
]
