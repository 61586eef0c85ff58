"""Sandboxed stages for an agent's code, which runs in no other way."""

from importlib import resources

from apps.methods.contract.config import Program
from apps.methods.contract.coscientist import Config, RunCode
from apps.methods.execution import jobs
from apps.methods.execution.jobs import IN, Conclusion, Queued, Stage, StageResult
from apps.methods.models import Scope
from apps.methods.protocol.call import Call, citation
from apps.projects.storage.snapshot import Entry, Manifest
from apps.runners.running import logs

KIND = "code"
SHOWN_CHARACTERS = 4000


def run_code(call: Call, arguments: RunCode) -> Queued:
    source, inputs = call.keep("code", arguments.code), [call.cite(named) for named in arguments.input_artifact_ids]
    paths = [f"{IN}/{artifact.id}" for artifact in inputs]
    files = dict(zip(["main.py", *paths], map(jobs.entry_of, [source, *inputs]), strict=True))
    stage = confined(call.scope, KIND, ["main.py", *paths], files)
    named = {"codeSha256": source.content_id, "inputs": [citation(artifact) for artifact in inputs]}
    return Queued(job_id=jobs.submit(call, KIND, "Computation", named, [stage]).id)


def conclude(stage: StageResult) -> Conclusion:
    result = {
        "exitCode": stage.exit_code,
        "logTail": logs.stored(stage.log)[-SHOWN_CHARACTERS:],
        "outputs": {path: entry.sha256 for path, entry in stage.outputs.items()},
    }
    return Conclusion(stage.file_count(), result)


def confined(scope: Scope, name: str, words: list[str], files: Manifest) -> Stage:
    """A stage that runs `python WORDS` under resource limits, with no network, so that it cannot reach a robot."""
    limits = scope.config_as(Config).code
    command = ["{python}", "-I", "-S", "confine.py", str(limits.memory_mib), str(limits.file_mib), *words]
    program = Program(command=command, timeout_seconds=limits.timeout_seconds)
    return Stage.of(scope, name, program, files | own_program("confine.py"), needs_sandbox=True, offline=True)


def own_program(name: str) -> Manifest:
    content = resources.files("apps.methods.coscientist.programs").joinpath(name).read_bytes()
    return {name: Entry.store(content)}
