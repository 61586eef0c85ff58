"""A group of experiments as a table, a chart and CSV."""

import csv
import io
import json

from apps.experiments.accounting import groups
from apps.experiments.models import Experiment, Resource


def test_a_group_is_a_sortable_table_a_chart_and_csv_with_text_kept_as_text(agent, fake_agents, client):
    for name, rate, loss in (("=cmd", 0.1, 2.0), ("<script>b", 0.001, -1.0), ("c", 0.01, float("nan"))):
        agent.toy(name, group="a/b", params={"lr": rate, "items": name}, completion_file=f"{rate}.json")
        (agent.directory / f"{rate}.json").write_text(
            json.dumps({"run_id": name, "exit_code": 0, "metrics": {"val": {"loss": loss}}})
        )
        fake_agents.end(name)
    client.force_login(fake_agents.caller.user)
    page = client.get(
        f"/projects/{fake_agents.project.id}/sweep", {"group": "a/b", "sort": "metrics.val.loss", "x": "params.lr"}
    )
    assert [row["name"] for row in page.context["rows"]] == ["<script>b", "=cmd", "c"]
    assert (page.context["figure"]["data"][0]["y"], page.context["figure"]["layout"]["xaxis"]["type"]) == (
        [2, -1],
        "log",
    )
    assert "<script>b" not in page.text + client.get(Experiment.objects.get(run_id="<script>b").get_absolute_url()).text
    text = client.get(f"/api/projects/{fake_agents.project.id}/experiments.csv", {"group": "a/b"}).text
    rows = [(row["run_id"], row["metrics.val.loss"]) for row in csv.DictReader(io.StringIO(text))]
    assert rows == [("'=cmd", "2.0"), ("<script>b", "-1.0"), ("c", "")]


def test_a_groups_chart_has_no_tag_in_any_of_its_texts():
    tag = "<script>"
    run = Experiment(title=tag, resource=Resource(), status="succeeded", params={tag: tag}, metrics={tag: 1})
    group = groups.Group([run])
    drawn = json.dumps(group.figure(*group.axes(None, None)))
    assert ("<" in drawn, drawn.count("&lt;script&gt;")) == (False, 4)
