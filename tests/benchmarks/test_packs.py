import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from apps.benchmarks import catalogue, results, use
from apps.benchmarks.arguments import PackRunArguments, SessionArguments, ShowArguments
from apps.campaigns.models import Campaign
from apps.campaigns.reports import report
from apps.campaigns.storage.verify import verify
from apps.errors import Refusal
from tests import sample
from tests.benchmarks import toy
from tests.campaign_driver import outcome
from tests.lab import Lab

CANDIDATES = Path(__file__).with_name("candidates")
SHIPPED = ["denoising-block", "moe-forward", "speech-frontend"]
QUICK = {"repetitions": 1, "warmups": 0}


@pytest.fixture
def begin(campaign_driver):
    def start(task="toy", **more):
        campaign = use.start_campaign(campaign_driver.caller, SessionArguments(pack=task, **more))
        campaign_driver.id, campaign_driver.repo = campaign.id, Path(campaign.plan.repo)
        return campaign_driver

    return start


@pytest.fixture
def registered(campaign_driver):
    catalogue.register(campaign_driver.caller, str(toy.write(campaign_driver.folder / "packs/toy").parent))
    return campaign_driver.folder / "packs"


@pytest.mark.parametrize("task", SHIPPED)
def test_each_pack_rejects_its_wrong_candidate_and_passes_its_faster_one(begin, sandboxed, task):
    campaign_driver = begin(task, rounds=2, **QUICK)
    assert outcome(campaign_driver.round(candidate=str(CANDIDATES / task / "wrong"))) == ("FAIL", "quality_rejected")
    with pytest.raises(Refusal, match="exactly 2 rounds"):
        campaign_driver.final()
    shutil.copytree(CANDIDATES / task / "faster", campaign_driver.repo, dirs_exist_ok=True)
    assert campaign_driver.round().assessment.verdict == campaign_driver.final().assessment.verdict == "PASS"
    assert verify(campaign_driver.campaign.path).verified
    assert not [
        gap for gap in report.data_of(campaign_driver.campaign).not_verified() if "isolated" in gap or "holdout" in gap
    ]


def test_a_broken_pack_is_refused_by_name_and_cause_and_the_rest_work(campaign_driver, begin, registered, api, client):
    (toy.write(registered / "torn") / "task.json").write_text("{")
    toy.write(registered / "odd", id="odd", defaults={"rounds": "many"})
    toy.write(registered / "twin")
    listed = api.get("/api/benchmarks").json()
    assert [pack["id"] for pack in listed["packs"]] == [*SHIPPED, "toy"]
    causes = {Path(refused["folder"]).name: refused["error"] for refused in listed["refused"]}
    for name, words in {"torn": "not valid JSON", "odd": "rounds: must be", "twin": "has the id toy"}.items():
        assert words in causes[name]
        assert api.get(f"/api/benchmarks/{name}").json()["error"] == causes[name]
    assert api.post("/api/benchmark-folders", {"path": str(registered / "torn")}).json()["error"] == causes["torn"]
    client.force_login(campaign_driver.caller.user)
    assert "not valid JSON" in client.get("/benchmarks").text
    assert begin().edit(5).round().assessment.verdict == "PASS"


def test_only_staff_register_and_never_the_servers_own_state(campaign_driver, api, api_of, person, settings):
    body = {"path": str(toy.write(campaign_driver.folder / "toy"))}
    assert api_of(person("guest")).post("/api/benchmark-folders", body).json()["code"] == "staff_only"
    for path in ("relative", str(settings.HOME)):
        assert api.post("/api/benchmark-folders", {"path": path}).json()["code"] == "invalid_path"
    biased = toy.write(campaign_driver.folder / "biased", defaults={"knowledge": "off"})
    for path in (catalogue.SHIPPED.parent, biased, "/" + "a" * 300):
        assert api.post("/api/benchmark-folders", {"path": str(path)}).json()["code"] == "invalid_pack"


@pytest.mark.parametrize("python", [None, shutil.which("python3", path="/usr/bin")])
def test_what_is_missing_is_said_before_anything_starts(campaign_driver, begin, either_way, python):
    needs = {"python_modules": ["json", "no_such_library.sub"], "programs": ["sh", "no-such"], "gpus": 99, "cpus": 9999}
    catalogue.register(campaign_driver.caller, str(toy.write(campaign_driver.folder / "toy", requires=needs)))
    shown = use.show(campaign_driver.caller, ShowArguments(pack="TOY", python=python))
    wanted = ["cannot import no_such_library", "9,999 CPUs", "99 GPUs", "no-such is not on the PATH"]
    assert [words in lack for words, lack in zip(wanted, shown.missing, strict=True)] == [True] * 4
    with pytest.raises(Refusal, match="cannot run there"):
        begin(python=python)
    assert not Campaign.objects.exists()


def test_one_candidate_is_measured_with_no_campaign(campaign_driver, registered, api):
    attempt = use.run(campaign_driver.caller, PackRunArguments(pack="toy", candidate=str(campaign_driver.edit(5).repo)))
    campaign_driver.id = attempt.campaign_id
    assert campaign_driver.finish(attempt).assessment.improvement_pct == pytest.approx(50)
    assert api.get("/api/campaigns").json()["count"] == 0
    assert api.get("/api/benchmarks/toy/results").json() == {"comparisons": []}


def test_results_are_compared_by_condition_under_the_same_frozen_protocol_only(begin, registered, client, person):
    for score, more in ((5, {}), (2, {}), (20, {}), (8, {"knowledge": "off"}), (1, {"warmups": 1})):
        campaign_driver = begin(agent="codex", model="<m>", **more)
        campaign_driver.edit(score).round(), campaign_driver.final()
    begin(agent="codex", model="<m>")
    with (registered / "toy/checks/quality.py").open("a") as script:
        script.write("# edited, under the same version")
    begin()
    edited, same, warmed = results.describe(campaign_driver.caller, "toy").comparisons
    assert [len(comparison.outcomes) for comparison in (edited, same, warmed)] == [1, 2, 1]
    off, on = same.outcomes
    assert (off.knowledge, off.passed, off.median_gain) == (False, 1, pytest.approx(20))
    assert (on.campaigns, on.finished, on.passed, on.median_gain) == (4, 3, 2, pytest.approx(65))
    assert (on.median_tokens, edited.outcomes[0].median_gain) == (None, None)

    catalogue.unregister(campaign_driver.caller, str(registered))
    client.force_login(campaign_driver.caller.user)
    page = client.get("/benchmarks/toy").text
    assert ("3 different frozen protocols" in page, "+65.0%" in page, "<m>" in page) == (True, True, False)
    client.force_login(person("outsider").user)
    assert client.get("/benchmarks/toy").status_code == 404


def test_earlier_work_is_never_taken_over_unasked(begin, campaign_driver, registered):
    first = begin(directory=str(campaign_driver.folder / "a"), request_id="one").id
    assert begin(directory=str(campaign_driver.folder / "a"), request_id="one").id == first
    shutil.rmtree(campaign_driver.folder / "a")
    with pytest.raises(Refusal, match="holds earlier work"):
        begin(directory=str(campaign_driver.folder / "a"), request_id="two")
    with pytest.raises(Refusal, match="is a file"):
        begin(candidate=str(campaign_driver.repo / "solver.py"))


@pytest.mark.slow
def test_from_a_laptop_neither_a_holdout_nor_an_old_baseline_stays_in_the_workspace(tmp_path):
    lab = Lab(tmp_path / "server").migrated()
    lab.run("benchmarks", "register", toy.write(tmp_path / "toy"))
    token = lab.run("token", "create", "--user", "admin")["token"]
    with lab.up() as server:
        laptop = Lab(tmp_path / "laptop", SCIENCEDISCOVERY_URL=server.url, SCIENCEDISCOVERY_TOKEN=token)
        sample.write(laptop.folder, {"hidden/case": "1"})
        laptop.start("ordinary", "--holdout", "hidden", "--metric-unit", "s")
        laptop.run("benchmarks", "session", "start", "toy", "--directory", "a")
        assert (laptop.folder / "a-candidate/solver.py").is_file()
        assert not [path for name in ("case", "TASK.md") for path in (lab.home / "workspaces").rglob(name)]
        shutil.rmtree(laptop.folder / "a")
        refusal = laptop.run("benchmarks", "session", "start", "toy", "--directory", "a", code=2)
        assert "holds earlier work" in refusal["error"]


WITHOUT_PACKS = """
    import sys
    sys.modules["apps.benchmarks"] = None
    from sciencediscovery.cli.main import main
    main()
"""
PAGES = """
    from django.test import Client
    from apps.accounts.users import operator
    client = Client(HTTP_HOST="localhost")
    client.force_login(operator())
    print([client.get(page).status_code for page in ("/", "/campaigns/%s", "/admin/", "/benchmarks")])
"""


def test_campaigns_live_their_whole_life_where_packs_cannot_be_imported(tmp_path):
    whole = Lab(tmp_path).migrated()
    whole.run("benchmarks", "register", toy.write(tmp_path / "toy"))
    packed = whole.run("benchmarks", "session", "start", "toy", "--directory", "packed")
    shutil.rmtree(tmp_path / "toy")

    lab = Lab(tmp_path, program=(sys.executable, "-c", textwrap.dedent(WITHOUT_PACKS)))
    assert "No such command" in lab.run("benchmarks", "list", code=2)["error"]
    ordinary = lab.start("ordinary", "--repetitions", 1, "--warmups", 0)
    for which, solver in (ordinary, (("--directory", "packed"), tmp_path / "packed-candidate/solver.py")):
        solver.write_text(sample.solver(5))
        lab.run("campaign", "round", *which)
        assert lab.run("campaign", "final", *which, "--reason", "done")["assessment"]["verdict"] == "PASS"
    assert lab.run("campaign", "verify", *which)["verified"]
    assert lab.run("manage", "shell", "-v0", "-c", textwrap.dedent(PAGES % packed["id"])) == [200, 200, 200, 404]
