"""Operations that several methods have."""

from pydantic import Field

from apps.methods.contract.terms import Ids, MemoryType, Operation, Read, Short, Write


class GetCapabilities(Read):
    """What is set up, with its versions and digests, the machine, the budget and the limits."""


class GetState(Read):
    """The revision, the budget, the newest jobs and evidence, and where the method stands."""


class GetRequest(Read):
    """What became of an earlier write. Use it after a lost reply; it starts nothing."""

    original_request_id: Short


class GetJob(Read):
    """A job's state and, once it has ended, its receipt with its hashes, results or error."""

    job_id: Short


class ReadArtifact(Read):
    """A UTF-8 artifact with its hash. A large one comes in pages."""

    artifact_id: Short = Field(description="Any id that a reply gave, of evidence or of what it records.")


class ExportEvidence(Write):
    """Freeze a manifest of evidence that you can read, with who made each piece."""

    selection: Ids


class SearchSources(Read):
    """Search the literature and the Project's library. Read open full text with read_artifact."""

    query: Short
    domains: Ids = Field(
        description="Of arxiv, europepmc, openalex and library. A subject or another site searches them all."
    )


class RetrieveMemory(Read):
    """The records of one store that are nearest in meaning."""

    query: Short
    memory_type: MemoryType = Field(description="Procedures, episodes of this task, or long-lived knowledge.")


EVERYWHERE = (
    Operation(GetCapabilities, "protocol.common"),
    Operation(GetState, "protocol.common"),
    Operation(GetRequest, "protocol.common"),
    Operation(GetJob, "protocol.common"),
    Operation(ReadArtifact, "protocol.common"),
)


def export_evidence(*actors: str) -> Operation:
    return Operation(ExportEvidence, "protocol.common", actors)


def search_sources(*actors: str) -> Operation:
    return Operation(SearchSources, "retrieval.sources", actors)


def retrieve_memory(*actors: str) -> Operation:
    return Operation(RetrieveMemory, "retrieval.memory", actors)
