"""One search over a Project's runs, at each entry point."""

import pytest

from apps.errors import Invalid
from apps.experiments import search
from apps.experiments.models import Experiment
from apps.experiments.rules.query import Query
from apps.projects import organise
from apps.projects.arguments import ProjectArguments, SessionArguments

RUNS = {
    "a": {"params": {"lr": 0.1, "model": "res net", "python": "3.10"}, "metrics": {"val/loss": 0.5, "top 1": 9}},
    "b": {"params": {"lr": 1, "model": "vit", "warm": True}, "metrics": {"val/loss": None}},
    "c": {"params": {"lr": "auto", "warm": 1}, "metrics": {"val/loss": -2}},
    "d": {"params": {}, "metrics": {}},
}


@pytest.mark.parametrize(
    ("where", "sort", "found"),
    [
        ("params.lr<=1e-1", "", "a"),
        ("params.lr = 1.0 AND params.model != 'res net'", "", "b"),
        ("params.lr != 1", "", "ac"),
        ("params.lr == auto", "", "c"),
        ("params.python = 3.10", "", "a"),
        ("params.warm = True", "", "b"),
        ('metrics."top 1" > -.5', "", "a"),
        ("metrics.val/loss = null", "", "bd"),
        ("metrics.val/loss != null", "metrics.val/loss", "ca"),
        ("", "-metrics.val/loss", "acbd"),
        ("", "params.lr", "abcd"),
    ],
)
def test_what_a_search_finds(where, sort, found):
    query, rows = Query.parse(where, sort), [run | {"id": name} for name, run in RUNS.items()]
    assert "".join(row["id"] for row in query.ordered(list(filter(query.matches, rows)))) == found


@pytest.mark.parametrize(
    ("where", "sort", "advice"),
    [
        ("loss < 1", "", "'loss < 1' cannot be read. Write conditions such as"),
        ("params.a = 1 or params.a = 2", "", "cannot be read"),
        ("params.a = 1 and", "", "cannot be read"),
        ("metrics.loss < nan", "", "< needs a number"),
        ("params.a > null", "", "> needs a number"),
        (" and ".join(["params.a = 1"] * 21), "", "may have 20"),
        ("", "loss", "Sort by a name such as metrics.loss"),
    ],
    ids=lambda value: value[:20],
)
def test_a_search_that_cannot_be_read_says_how_to_write_one(where, sort, advice):
    with pytest.raises(Invalid) as refusal:
        Query.parse(where, sort)
    assert advice in refusal.value.message


def test_each_entry_point_gives_the_same_runs_in_pages(agent, api, cli, client, monkeypatch):
    for number in range(13):
        agent.toy(f"<b>{number}", group="g" if number else "other", params={"n": number})
        Experiment.objects.filter(run_id=f"<b>{number}").update(metrics={"loss": number * 5 % 13})
    wanted = {"group": "g", "status": "running", "where": "params.n != 5", "sort": "-metrics.loss"}
    losses = list(range(11, 0, -1))

    def losses_of(rows):
        return [row["metrics"]["loss"] for row in rows]

    first = agent("sii_search_experiments", **wanted)
    rest = agent("sii_search_experiments", **wanted, offset=first["next_offset"])
    assert (first["count"], losses_of(first["experiments"] + rest["experiments"])) == (11, losses)
    assert losses_of(api.get("/api/experiments", wanted | {"pageSize": 4, "page": 2}).json()["results"]) == losses[4:8]
    flags = [f"--{name}={value}" for name, value in wanted.items()]
    assert losses_of(cli.run("experiment", "list", *flags, "--limit=2")["experiments"]) == losses[:2]
    client.force_login(agent.fake_agents.caller.user)
    page = client.get("/experiments", wanted)
    assert ([values[0] for _, values in page.context["rows"]], "<b>" in page.text) == (losses, False)
    assert "sort=metrics.loss" in page.text
    refused = client.get("/experiments", {"where": "metrics.los < 1"})
    assert "None of these runs has metrics.los. Their metrics are: loss." in refused.text
    assert (refused.status_code, 'value="metrics.los &lt; 1"' in refused.text) == (400, True)
    monkeypatch.setattr(search, "MAX_SEARCHED", 12)
    assert agent("sii_search_experiments", sort="params.n")["code"] == "too_many_runs"


def test_a_later_task_finds_its_projects_runs_and_no_others(agent, fake_agents):
    caller, earlier = fake_agents.caller, agent.toy("earlier", params={"lr": 1})["experiment"]["id"]
    other = organise.create_project(caller, ProjectArguments(name="Other"))
    fake_agents.profile("worker", other)

    def look(project):
        def act(ours):
            found = ours.call("sii_search_experiments", where="params.lr = 1", project=fake_agents.project.id)
            reads = (ours.call(tool, experiment_id=earlier) for tool in ("sii_get_metrics", "sii_read_log"))
            return (
                [run["id"] for run in found["experiments"]],
                *("error" not in reply for reply in reads),
                ours.finish(),
            )

        session = organise.create_session(caller, project, SessionArguments(title="Later"))
        return fake_agents.turn(fake_agents.task(session), act)[:3]

    assert (look(fake_agents.project), look(other)) == (([earlier], True, False), ([], False, False))
