"""Ideas, and the versions of the objective and the prompt. They are kept apart from the three memories."""

from apps.errors import NotFound
from apps.ids import new_id
from apps.methods.contract.checking import invalid
from apps.methods.contract.internagent import Config, NewIdea, RegisterIdeas, UpdateResearchObjective
from apps.methods.internagent.records import Idea, Objective
from apps.methods.models import Memory
from apps.methods.protocol.call import Call, citation
from apps.methods.retrieval import memory, recall, sources
from apps.schemas import Document


class Registered(Document):
    idea_ids: list[str]


class Updated(Document):
    objective_version: int
    objective_artifact_id: str
    prompt_version: int
    prompt_artifact_id: str | None


def register_ideas(call: Call, arguments: RegisterIdeas) -> Registered:
    return Registered(idea_ids=[_register(call, idea, index) for index, idea in enumerate(arguments.ideas)])


def update_research_objective(call: Call, arguments: UpdateResearchObjective) -> Updated:
    given, before = arguments.objective, Objective.last(call.scope)
    version, cited = before.version + 1 if before else 1, call.cite_all(arguments.evidence_ids)
    key = f"objective-{version}"
    edges = [(_idea(call, link.tail), str(link.type), _idea(call, link.head)) for link in given.links]
    sources.link(call, edges + [(key, "pursues", _idea(call, idea_id)) for idea_id in given.idea_ids])
    prompt_version, prompt = (before.prompt_version, before.prompt_artifact_id) if before else (0, None)
    if given.prompt:
        prompt_version += 1
        prompt = call.keep("prompt", given.prompt, f"prompt-{prompt_version}").id
    kept = {"version": version, "objective": given.as_sent(), "evidence": cited}
    artifact = call.keep("objective", kept, key)
    prompts = {"prompt_version": prompt_version, "prompt_artifact_id": prompt}
    Objective(id=key, version=version, text=given.text, artifact_id=artifact.id, **prompts).save(call.scope)
    return Updated(objective_version=version, objective_artifact_id=artifact.id, **prompts)


def _register(call: Call, idea: NewIdea, index: int) -> str:
    tasks, key = call.scope.config_as(Config).tasks, new_id("idea")
    task = idea.task_manifest_id or (next(iter(tasks)) if len(tasks) == 1 else None)
    if task not in tasks and (task or tasks):
        raise invalid(
            f"ideas.{index}.taskManifestId", f"must be one of the scope's tasks: {', '.join(tasks) or 'it has none'}"
        )
    cited = [call.cite(source_id) for source_id in idea.source_ids]
    edges = [(key, "rests_on", sources.node_of(artifact)) for artifact in cited]
    sources.link(call, edges + [(key, "derives_from", _idea(call, parent)) for parent in idea.parent_idea_ids])
    kept = {"ideaId": key, "scopeId": call.scope.name, "idea": idea.as_sent()}
    artifact = call.keep("idea", kept | {"evidence": [citation(one) for one in cited]}, key)
    Idea(id=key, title=idea.title[:300], task_manifest_id=task, artifact_id=artifact.id).save(call.scope)
    text = "\n".join(filter(None, [idea.title, idea.hypothesis]))
    recall.put([Memory(shelf=memory.shelf(call, "ideas"), key=key, scope=call.scope, artifact=artifact, text=text)])
    return key


def _idea(call: Call, idea_id: str) -> str:
    """Resolve the id of an idea of this scope, or of an earlier scope's that query_knowledge has returned."""
    artifact = call.cite(idea_id)
    if artifact.kind != "idea":
        raise NotFound("idea_not_found", f"{idea_id[:100]!r} is not an idea.")
    return artifact.subject
