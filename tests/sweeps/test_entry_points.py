"""Sweeps on the pages and in the CLI."""

import json
import sys

import pytest

from apps.experiments.accounting.groups import Group
from apps.experiments.models import Experiment, Resource
from apps.sweeps import parallel_coordinates
from apps.sweeps.models import Sweep, Trial
from tests.sweeps.driver import SweepDriver

SCRIPT = 'printf \'{"loss": %s}\\n\' "$1" >> "$SCIENCEDISCOVERY_METRICS"; printf %s "$TEXT" > "$2"'


def test_the_cli_runs_a_sweep_with_no_server_and_no_shell_reads_a_value(cli, console, tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    space = ["--space", "loss=2,1", "--space", 'text=["$(touch x); y"]', "--metric", "loss", "--parallel", 2]
    command = ["--", "sh", "-c", SCRIPT, "sh", "{param:loss}", "{trial}.txt"]
    space += ["--env", "TEXT={param:text}", "--output", "{trial}.txt"]
    started = cli.run("sweep", "start", "--group", "My rates", *space, *command)
    assert (started["sampler"], len(started["trials"])) == ("grid", 2)
    assert cli.run("wait", started["id"])["results"][0]["facts"]["best"]["params"]["loss"] == 1
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        f"my-rates-{number}.txt": "$(touch x); y" for number in (1, 2)
    }
    first = started["trials"][0]
    assert f"{first['name']}.txt" in cli.text("experiment", "artifacts", first["experiment_id"])
    again = cli.run("experiment", "rerun", first["experiment_id"], "--param", "loss=7")["experiment"]["id"]
    assert cli.run("wait", again)["results"][0]["facts"]["metrics"] == {"loss": 7}
    cli.on_laptop(console.user)
    assert cli.run("sweep", "list")["sweeps"][0]["counts"] == {"succeeded": 2}
    assert cli.run("sweep", "cancel", started["id"], code=2)["code"] == "sweep_ended"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "2 succeeded, of 2" in cli.text("sweep", "status", started["id"])
    assert "2 of 2" in cli.text("sweep", "list")


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("s.toml", '\ufeffmy_lr = { type = "log", low = 1e-5, high = 0.1 }\r\n', None),
        ("s.JSON", '\ufeff{"my_lr": "log:1e-5:0.1"}', None),
        ("s.json", '{"my_lr": [1, 2], "my_lr": [3, 4]}', "has the key 'my_lr' twice"),
        ("s.toml", "my_lr = log:1:2", "not valid TOML"),
        ("s.toml", "my_lr = 2020-01-01", "single value"),
        ("s.yaml", "my_lr: [1, 2]", "must end in .json or .toml"),
    ],
)
def test_a_space_file_from_a_laptop(cli, console, tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    flags = ["--space-file", tmp_path / name, "--metric", "loss", "--", "echo", "{param:my_lr}"]
    reply = cli.on_laptop(console.user).run("sweep", "start", *flags, code=2 if problem else 0)
    if problem:
        assert problem in reply["error"]
    else:
        assert reply["space"] == {"my_lr": {"type": "log", "low": 1e-5, "high": 0.1, "step": None}}


def test_the_form_keeps_what_was_typed_and_starts_a_sweep_that_the_page_can_cancel(fake_agents, client):
    client.force_login(fake_agents.caller.user)
    form, url = {"place": "local", "metric": "loss"}, f"/sessions/{fake_agents.session.id}/sweeps/new"
    good = form | {"args": "echo 'a > b' \\\r\n {param:lr}", "space": "lr=1,2\r\n"}
    for field, typed, problem in [
        ("args", "echo {param:lr} > out", "No shell runs it"),
        ("space", "lr=0:1", "whole numbers"),
        ("trials", "many", "integer"),
    ]:
        page = client.post(url, good | {field: typed})
        assert (problem in page.context["form"].errors[field][0], page.context["form"][field].value()) == (True, typed)
    page = client.post(url, good, follow=True)
    assert (Sweep.objects.get().template["args"], "0 of 2" in page.text) == (["echo", "a > b", "{param:lr}"], True)
    assert "stopping" in client.post(f"/sweeps/{Sweep.objects.get().id}/cancel", follow=True).text


def test_a_sweeps_page_ranks_its_trials_and_says_which_were_pruned_and_why_one_failed(fake_agents, agent, client):
    space = {"lr": "log:1e-4:1", "opt": ["<b>x", "<b>y"]}
    sweep = SweepDriver(fake_agents, agent, args=["job", "{param:lr}{param:opt}"], space=space, trials=12, parallel=12)
    failed, pruned, running, *others = sweep.look().running
    Trial.objects.filter(pk=pruned.pk).update(pruned_step=1)
    sweep.end(failed, state="failed"), sweep.end(pruned, [0.001, 0.001], "cancelled"), sweep.log(running, [3])
    for trial in others:
        sweep.end(trial, [20, 20 - trial.number])
    client.force_login(fake_agents.caller.user)
    page = client.get(sweep.look().row.get_absolute_url())
    rows = [(row["name"], row["run"].status) for row in page.context["rows"]]
    assert [rows[0], *rows[-3:]] == [("g-12", "succeeded"), ("g-3", "running"), ("g-2", "pruned"), ("g-1", "failed")]
    assert ("Exit code 7. log of g-1" in page.text, "<b>" in page.text, "data-growing" in page.text) == (1, 0, 1)
    legend = [trace["name"] for trace in page.context["overlay"]["data"] if trace["showlegend"]]
    assert legend == ["Pruned", "So far", "Succeeded", "Best: g-12"]
    page = client.get(f"/projects/{fake_agents.project.id}/group", {"group": "g", "sort": "name"})
    assert [row["name"] for row in page.context["rows"]] == [f"g-{number}" for number in range(1, 13)]
    assert page.context["report"].best.value == 8
    assert ",pruned," in client.get(f"/api/projects/{fake_agents.project.id}/experiments.csv", {"group": "g"}).text


def test_parallel_coordinates_have_log_and_text_axes_and_leave_out_what_is_constant():
    def run(lr, opt, loss):
        return Experiment(resource=Resource(), params={"lr": lr, "<i>": opt, "same": 1}, metrics={"loss": loss})

    runs = [run(10.0**-n, "<b>" if n % 2 else None, n if n else None) for n in range(8)]
    for order, one in enumerate(runs):
        one.created_at = order
    figure = parallel_coordinates.figure(group := Group(runs), group.metrics[0], "min")
    text, lr, loss = figure["data"][0]["dimensions"]
    assert (lr["values"], lr["ticktext"]) == ([-7, -6, -5, -4, -3, -2, -1], [f"1e{n}" for n in range(-7, 0)])
    assert (text["ticktext"], loss["values"][-1], "<" in json.dumps(figure)) == (["&lt;b&gt;", "—"], 1, False)
