"""The story of an agent that takes a pack to its final."""

import shlex
from pathlib import Path

from tests.agents.model import Call, Shell, found

CANDIDATES = Path(__file__).parents[1] / "benchmarks/candidates/moe-forward"


def put(kind, more=""):
    return Shell(f"printf %s {shlex.quote((CANDIDATES / kind / 'moe.py').read_text() + more)} > candidate/moe.py")


def pilot(campaign_id):
    which = {"campaign_id": campaign_id}
    found("GUIDE.md", (yield))
    found("(?s)Make it faster without losing quality.*moe.py", (yield Shell("head -8 GUIDE.md; ls candidate")))
    yield put("wrong")
    found("End your turn now", (yield Call("campaign_round", which | {"hypothesis": "Skip a step."})))

    found("quality_rejected", (yield "Submitted."))
    found("has not had its final", (yield Call("finish_task", {"summary": "I give up."})))
    yield put("faster", "\nimport ctypes; ctypes.string_at(0)\n")
    yield Call("campaign_round", which | {"hypothesis": "Batch by expert, with a native call."})

    found('(?s)INCONCLUSIVE.*"next_action": "resume"', (yield "Submitted."))
    yield put("faster")
    yield Call("campaign_resume", which | {"reason": "The native call crashed, and is gone."})
    yield Call("campaign_round", which | {"hypothesis": "Batch by expert."})

    found('(?s)"verdict": "PASS".*"next_action": "final"', (yield "Submitted."))
    yield Call("campaign_final", which)

    found('"verdict": "PASS"', (yield "Submitted."))
    found('"task_completed": ?true', (yield Call("finish_task", {"summary": "The final passed."})))
    yield "Done."
