"""Operations that several methods have."""

from pydantic import Field

from apps.methods.contract.terms import Ids, MemoryType, Operation, Read, Short, Write


class GetRequest(Read):
    original_request_id: Short


class GetJob(Read):
    job_id: Short


class ReadArtifact(Read):
    artifact_id: Short = Field(description="Any id that a reply gave, of evidence or of what it records.")


class ExportEvidence(Write):
    selection: Ids


class SearchSources(Read):
    query: Short
    domains: Ids = Field(description="Of arxiv, europepmc, openalex and library; or their host names.")


class RetrieveMemory(Read):
    query: Short
    memory_type: MemoryType = Field(description="Procedures, episodes of this task, or long-lived knowledge.")


EVERYWHERE = (
    Operation(
        "get_capabilities",
        Read,
        None,
        "protocol.common.get_capabilities",
        "What is set up, with its versions and digests, the machine, the budget and the limits.",
    ),
    Operation(
        "get_state",
        Read,
        None,
        "protocol.common.get_state",
        "The revision, the budget, the newest jobs and evidence, and where the method stands.",
    ),
    Operation(
        "get_request",
        GetRequest,
        None,
        "protocol.common.get_request",
        "What became of an earlier write. Use it after a lost reply; it starts nothing.",
    ),
    Operation(
        "get_job",
        GetJob,
        None,
        "protocol.common.get_job",
        "A job's state and, once it has ended, its receipt with its hashes, results or error.",
    ),
    Operation(
        "read_artifact",
        ReadArtifact,
        None,
        "protocol.common.read_artifact",
        "A UTF-8 artifact with its hash. A large one comes in pages.",
    ),
)


def export_evidence(*actors: str) -> Operation:
    return Operation(
        "export_evidence",
        ExportEvidence,
        actors,
        "protocol.common.export_evidence",
        "Freeze a manifest of evidence that you can read, with who made each piece.",
    )


def search_sources(*actors: str) -> Operation:
    return Operation(
        "search_sources",
        SearchSources,
        actors,
        "retrieval.sources.search_sources",
        "Search the literature and the Project's library. Read open full text with read_artifact.",
    )


def retrieve_memory(*actors: str) -> Operation:
    return Operation(
        "retrieve_memory",
        RetrieveMemory,
        actors,
        "retrieval.memory.retrieve_memory",
        "The records of one store that are nearest in meaning.",
    )
