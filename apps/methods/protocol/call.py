"""The context of a handler: the scope, the calling actor, and the evidence that the reply will list."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from apps.errors import Forbidden, NotFound
from apps.ledger import evidence
from apps.methods.models import Artifact, Scope
from apps.schemas import Document

# A node may be given any id, so its result must not pass for the job, source or candidate that has the same one.
NAMED_BY_AGENTS = ("flow-result", "node-result")
PAGE_ID = re.compile(r"(art_[0-9a-f]+)\.([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class Hold:
    """A named restriction: until it is released, the only actors that may read are `readers`."""

    name: str = ""
    readers: tuple[str, ...] = ()

    def columns(self) -> dict[str, str]:
        return {"hold": self.name, "readers": " ".join(self.readers)}

    @classmethod
    def over(cls, artifacts: Iterable[Artifact]) -> "Hold":
        """The hold for an artifact that describes all of these. It is released with them only if they share a hold."""
        holds = {artifact.hold: set(artifact.readers.split()) for artifact in artifacts if artifact.hold}
        if not holds:
            return cls()
        name = next(iter(holds)) if len(holds) == 1 else "several"
        return cls(name, tuple(sorted(set.intersection(*holds.values()))))


OPEN, OPERATOR_ONLY = Hold(), Hold("operator")


@dataclass
class Call:
    scope: Scope
    actor: str = ""  # empty for the server itself
    hold: Hold = OPEN  # applies to all that the call stores from here on, its receipt too
    evidence: dict[str, Artifact] = field(default_factory=dict)

    def keep(self, kind: str, content: bytes | str | Document | dict[str, Any], subject: str = "") -> Artifact:
        """Store content as an artifact of the scope. The same content again gives the same artifact."""
        if isinstance(content, Document | dict):
            plain = content.camel() if isinstance(content, Document) else content
            content = json.dumps(plain, indent=1, ensure_ascii=False, allow_nan=False)
        content = content.encode() if isinstance(content, str) else content
        return self.adopt(kind, evidence.store(content), len(content), subject)

    def adopt(self, kind: str, sha256: str, size: int, subject: str = "", hold: Hold | None = None) -> Artifact:
        """Make an artifact of bytes that are in the evidence store already."""
        hold = hold or self.hold
        identity = evidence.digest([self.scope.id, kind, subject, hold.name, sha256])
        own = {"kind": kind, "subject": subject, "actor": self.actor, "content_id": sha256, "size": size}
        artifact = Artifact(id=f"art_{identity[:24]}", scope=self.scope, **own, **hold.columns())
        Artifact.objects.bulk_create([artifact], ignore_conflicts=True)
        return self.show(artifact)

    def show(self, artifact: Artifact) -> Artifact:
        """List the artifact in the reply, if the actor may read it."""
        if self.may_read(artifact):
            self.evidence.setdefault(artifact.id, artifact)
        return artifact

    def may_read(self, artifact: Artifact) -> bool:
        return not self.actor or artifact.is_open_to(self.actor)

    def cite(self, cited: str) -> Artifact:
        """Find a readable artifact by its id or a page's id, or else the newest whose subject has that id."""
        whole = paged[1] if (paged := PAGE_ID.fullmatch(cited)) else cited
        found = list(self.scope.artifacts.filter(pk=whole)) if cited.startswith("art_") else []
        # Sorted here: asked for the order, SQLite walks the scope's whole ledger by its index on time.
        found = found or sorted(
            self.scope.artifacts.filter(subject=cited),
            key=lambda one: (one.kind not in NAMED_BY_AGENTS, one.created_at),
            reverse=True,
        )
        if not found:
            message = f"There is no evidence for {cited[:100]!r}. Send an id that a reply gave; a job must have ended."
            raise NotFound("evidence_not_found", message)
        if (artifact := next(filter(self.may_read, found), None)) is None:
            raise Forbidden("evidence_hidden", f"{cited[:100]} is not for {self.actor} to read, or not yet.")
        return artifact

    def cite_all(self, ids: Iterable[str]) -> list[dict[str, Any]]:
        """One citation for each distinct artifact, in the form that records store."""
        return [citation(artifact) for artifact in {found.id: found for found in map(self.cite, ids)}.values()]

    def release(self, hold: Hold) -> None:
        for rows in (self.scope.artifacts.exclude(hold=""), self.scope.jobs):
            rows.filter(hold=hold.name).update(**OPEN.columns())


class Cited(Document):
    id: str
    kind: str
    sha256: str


def citation(artifact: Artifact) -> dict[str, Any]:
    return Cited(id=artifact.id, kind=artifact.kind, sha256=artifact.content_id).camel()
