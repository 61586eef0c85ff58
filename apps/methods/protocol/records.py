"""Typed access to a method's own state. Change it only while the scope is locked."""

from collections.abc import Iterable
from typing import ClassVar, Self

from django.db.models import QuerySet

from apps.errors import NotFound
from apps.methods.models import Record, Scope
from apps.schemas import Document


class Stored(Document):
    """A pydantic model saved as a Record. A subclass sets `kind`. A field that is added later needs a default."""

    kind: ClassVar[str]
    id: str

    @property
    def group(self) -> str:
        """An indexed key by which `all` can filter."""
        return ""

    @classmethod
    def find(cls, scope: Scope, key: str) -> Self | None:
        return next(iter(cls._parsed(cls._rows(scope).filter(key=key))), None)

    @classmethod
    def get(cls, scope: Scope, key: str) -> Self:
        if (found := cls.find(scope, key)) is None:
            name = cls.kind.replace("_", " ")
            raise NotFound(f"{cls.kind}_not_found", f"This scope has no {name} {key[:100]!r}. get_state lists them.")
        return found

    @classmethod
    def by_id(cls, scope: Scope, keys: Iterable[str]) -> dict[str, Self]:
        return {found.id: found for found in cls._parsed(cls._rows(scope).filter(key__in=list(keys)))}

    @classmethod
    def in_order(cls, scope: Scope, keys: list[str]) -> dict[str, Self]:
        """Like `by_id`, but in the order of `keys`, which must all exist."""
        found = cls.by_id(scope, keys)
        return {key: found[key] for key in keys}

    @classmethod
    def all(cls, scope: Scope, group: str | None = None) -> list[Self]:
        rows = cls._rows(scope).order_by("id")
        return cls._parsed(rows if group is None else rows.filter(group=group))

    @classmethod
    def newest(cls, scope: Scope, count: int) -> list[Self]:
        """The newest `count` records, the oldest of them first."""
        return cls._parsed(cls._rows(scope).order_by("-id")[:count])[::-1]

    @classmethod
    def last(cls, scope: Scope) -> Self | None:
        return next(iter(cls.newest(scope, 1)), None)

    @classmethod
    def count(cls, scope: Scope) -> int:
        return cls._rows(scope).count()

    def save(self, scope: Scope) -> None:
        values = {"group": self.group, "data": self.plain()}
        if not self._rows(scope).filter(key=self.id).update(**values):
            Record.objects.create(scope=scope, kind=self.kind, key=self.id, **values)

    @classmethod
    def _rows(cls, scope: Scope) -> QuerySet[Record]:
        return Record.objects.filter(scope=scope, kind=cls.kind)

    @classmethod
    def _parsed(cls, rows: QuerySet[Record]) -> list[Self]:
        return [cls.model_validate(data) for data in rows.values_list("data", flat=True)]
