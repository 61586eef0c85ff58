"""What must hold at the end, read from the witness files and straight from the database."""

from collections import Counter

from perf.faults.work import STAGES

LIVE = {
    "experiments": "experiments_experiment WHERE ended_at IS NULL",
    "Executions": "runners_execution WHERE ended_at IS NULL",
    "waiting Tasks": "agents_task WHERE state = 'waiting' AND NOT standing",
    "awake Tasks": "agents_task WHERE state IN ('queued', 'running') AND NOT standing",
    "turns": "agents_turn WHERE ended_at IS NULL",
    "attempts": "campaigns_attempt WHERE verdict = ''",
    "method jobs": "methods_job WHERE ended_at IS NULL",
}
# A receipt counts if its turn ended well, or was the one that finished the Task.
RECEIVED = """
    SELECT awaited.target_id, EXISTS (
        SELECT FROM agents_receipt_results link
        JOIN agents_receipt receipt ON receipt.id = link.receipt_id
        JOIN agents_turn turn ON turn.id = receipt.turn_id
        JOIN agents_task task ON task.id = awaited.task_id AND task.id = receipt.task_id
        WHERE link.awaited_id = awaited.id AND (turn.state = 'ended' OR task.ended_at <= turn.ended_at)
    ) FROM agents_awaited awaited WHERE required
"""
ENDED_TWICE = r"""
    SELECT subject, kind FROM ledger_event
    WHERE kind ~ '^(experiment\.(succeeded|failed)|execution\.ended|attempt\.settled|task\.completed|scope\.job_succ)'
    GROUP BY subject, kind, data ->> 'execution', data ->> 'attempt', data ->> 'job' HAVING count(*) > 1
"""


def live(cluster):
    counts = ", ".join(f"(SELECT count(*) FROM {rows})" for rows in LIVE.values())
    return dict(zip(LIVE, cluster.query(f"SELECT {counts}")[0], strict=True))


def faults_found(run):
    """For each check, what breaks it."""
    work, size, query = run.work, run.size, run.cluster.query
    lines = {path.name: len(path.read_text().splitlines()) for path in work.witnesses.iterdir()}
    jobs = {*lines, *work.exit_codes, *work.method_jobs}
    steps = query("SELECT id FROM runners_step WHERE execution_id LIKE 'att%' AND name NOT LIKE 'compile%'")
    results = [(name, "failed" if code else "succeeded", code) for name, code in work.exit_codes.items()]
    received = query(RECEIVED)
    return {
        "Every job and step ran exactly once": [
            *((name, lines.get(name, 0)) for name in jobs if lines.get(name) != 1),
            *_differences(["step"] * len(steps), ["step" for name in lines if name.startswith("step")]),
        ],
        "Every experiment has its true result": _differences(
            results, query("SELECT run_id, status, exit_code FROM experiments_experiment")
        ),
        "Every Task was finished by its agent": _differences(
            [("completed", "Followed the plan.", "")] * size.tasks,
            query("SELECT state, summary, attention FROM agents_task WHERE NOT standing"),
        ),
        "No turn was blamed on its agent": query("SELECT id, error FROM agents_turn WHERE state = 'failed'"),
        "Every required result has a receipt": [
            *(target_id for target_id, has_one in received if not has_one),
            *_differences(["required"] * STAGES * size.tasks, ["required"] * len(received)),
        ],
        "Every round and final passed at its first try": _differences(
            [("round", "PASS", 1)] * size.campaigns * size.rounds + [("final", "PASS", 1)] * size.campaigns,
            query("SELECT kind, verdict, tries FROM campaigns_attempt"),
        ),
        "Every method job succeeded": _differences(
            [("succeeded",)] * size.method_jobs, query("SELECT state FROM methods_job")
        ),
        "Nothing is live, lost or ended twice": [
            *((kind, count) for kind, count in live(run.cluster).items() if count),
            *query("SELECT id, state FROM runners_execution WHERE state != 'ended'"),
            *query(ENDED_TWICE),
        ],
        "No client was refused or left waiting": [
            repr(client.exception()) if client.done() else "still waiting"
            for client in work.clients
            if not client.done() or client.exception()
        ],
        "No process ended by itself": [name for name, part in run.cluster.parts.items() if part.has_died()],
    }


def _differences(wanted, found):
    lacking, extra = Counter(wanted) - Counter(found), Counter(found) - Counter(wanted)
    return [f"{word} {n} of {item}" for word, odd in (("lacks", lacking), ("has", extra)) for item, n in odd.items()]
