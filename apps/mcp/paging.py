from typing import Annotated, Any, TypeVar

from django.db.models import Model, QuerySet
from pydantic import Field

from apps.documents import Arguments

M = TypeVar("M", bound=Model)
PAGE = 10  # keeps a reply within a few kB


class Paged(Arguments):
    offset: Annotated[int, Field(ge=0, le=10**9, description="The `next_offset` of the page before.")] = 0

    def page(self, rows: QuerySet[M]) -> tuple[list[M], dict[str, Any]]:
        count, end = rows.count(), self.offset + PAGE
        return list(rows[self.offset : end]), {"count": count, "next_offset": end if end < count else None}
