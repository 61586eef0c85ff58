"""What is recorded at submission, and running it again."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from django.core import serializers

from apps.accounts import masking, tokens
from apps.errors import Invalid
from apps.experiments.artifacts import keeping
from apps.experiments.models import Experiment, Resource
from apps.experiments.provenance import code
from apps.experiments.rules import code_files, parameters
from apps.experiments.rules.parameters import Command
from apps.ledger import evidence
from apps.projects import organise
from apps.projects.storage import locations, private_paths
from apps.runners.daemon import packages
from apps.runners.models import Execution
from tests import sample
from tests.fake_agents import Outsider
from tests.repository import Repository

TRAIN = 'echo "v1 $2 $(cat data/rows.txt)" | tee out/model.txt\n'


def submit(agent, request_id, *args, **more):
    reply = agent("sii_submit_experiment", args=list(args or ["true"]), request_id=request_id, **more)
    assert "experiment" in reply, reply
    return reply


def recorded(api, reply):
    return api.get(f"/api/experiments/{reply['experiment']['id']}/provenance").json()


def fetch(api, reply, part):
    return b"".join(api.get(f"/api/experiments/{reply['experiment']['id']}/{part}"))


def test_a_checkout_is_recorded_as_git_sees_it(agent, api, either_way, tmp_path):
    files = {"train.sh": "echo 1\n", "gone.py": "1\n", ".gitignore": "data/\nlocal.py\n", ".env": "KEY=committed\n"}
    commit = (repo := Repository(agent.directory, files)).commit()
    token = tokens.issue(agent.fake_agents.caller.user)[1]
    edits = {"train.sh": "echo 2\n", "lib/new.py": "2\n", ".env": "KEY=edited\n", "client.py": f"KEY = '{token}'\n"}
    sample.write(agent.directory, edits | {"data/rows.py": "ignored", "local.py": "ignored", "weights.pt": "w"})
    (agent.directory / "gone.py").unlink()
    reply = submit(agent, "r", "sh", "train.sh", "local.py")

    assert reply["experiment"]["provenance"]["commit"] == commit
    found = recorded(api, reply)
    assert found["paths"] == [".gitignore", "lib/new.py", "train.sh"]
    assert "may hold secrets: .env, client.py." in found["notes"][0]
    assert found["notes"][-1] == "The command names local.py, which is not in the snapshot."
    assert found["machine"]["cpus"] == len(os.sched_getaffinity(0))
    with tarfile.open(fileobj=io.BytesIO(fetch(api, reply, "code"))) as archive:
        assert archive.extractfile(f"{reply['experiment']['id']}/train.sh").read() == b"echo 2\n"

    repo("clone", "--quiet", ".", clone := tmp_path / "clone")
    repo("apply", given=fetch(api, reply, "code/diff"), cwd=clone)
    texts = {str(path.relative_to(clone)): path.read_text() for path in clone.rglob("*.[ps][yh]")}
    assert texts == {"train.sh": "echo 2\n", "lib/new.py": "2\n"}
    stored = b"".join(path.read_bytes() for path in evidence.files())
    assert not [word for word in (b"ignored", b"KEY=", token.encode()) if word in stored]


def test_a_repositorys_settings_run_no_program_outside_the_sandbox(agent, api, sandboxed, tmp_path):
    (repo := Repository(agent.directory, {"a.py": "1\n", ".gitattributes": "*.py filter=x\n"})).commit()
    repo("config", "filter.x.clean", f"touch {tmp_path}/escaped; cat")
    (agent.directory / "a.py").write_text("2\n")
    assert b"+2" in fetch(api, submit(agent, "r"), "code/diff")
    assert not (tmp_path / "escaped").exists()


def test_results_of_runs_are_no_code_and_start_no_git(agent, api, monkeypatch):
    script = "mkdir -p out/$1; echo $1 | tee result.json out/$1/hparams.yaml out/$1/metrics.csv\n"
    (repo := Repository(agent.directory, {"train.sh": script})).commit()
    first = agent.ended(submit(agent, "a", "sh", "train.sh", "a"))
    with monkeypatch.context() as patch:
        patch.setattr("apps.projects.git.client.Git.__call__", lambda *_, **__: pytest.fail("Git was run"))
        second = agent.ended(submit(agent, "b", "sh", "train.sh", "b", "--out", "result.json"))
    assert second["experiment"]["provenance"] == first["experiment"]["provenance"]
    assert (second["experiment"]["provenance"]["changed_before_start"], second["experiment"]["problem"]) == ([], None)

    sample.write(agent.directory, {"new.json": "{}", "configs/b.yaml": "a: 1"})  # while a job may still be writing
    assert recorded(api, submit(agent, "c", "true", "new.json"))["paths"] == ["configs/b.yaml", "new.json", "train.sh"]
    commit = repo.commit()
    assert submit(agent, "d")["experiment"]["provenance"]["commit"] == commit


def test_a_batch_walks_its_directory_once_and_an_edit_of_the_same_size_is_seen(agent, api, monkeypatch):
    sample.write(agent.directory, {"a.py": "1"})
    before, walks, real = recorded(api, submit(agent, "first")), [], code.take
    status = (agent.directory / "a.py").stat()
    sample.write(agent.directory, {"a.py": "2"})
    os.utime(agent.directory / "a.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    monkeypatch.setattr(code, "take", lambda *given: walks.append(1) or real(*given))
    batch = [{"request_id": f"r{n}", "args": ["true", "{param:n}"], "params": {"n": n}} for n in range(3)]
    ids = [one["id"] for one in agent("sii_submit_batch", experiments=batch)["experiments"]]
    rows = Experiment.objects.filter(pk__in=ids).order_by("run_id")
    assert (len(walks), [row.resource.args[1] for row in rows]) == (1, ["0", "1", "2"])
    assert len({before["snapshot"], *(row.provenance["snapshot"] for row in rows)}) == 2
    assert (before["commit"], api.get(f"/api/experiments/{ids[0]}/code/diff").status_code) == (None, 409)


def test_data_and_hidden_folders_are_left_out_and_too_much_code_stops_no_run(agent, api, monkeypatch):
    monkeypatch.setattr(code_files, "MAX_IN_FOLDER", 3)
    files = {f"work/images/{n}.txt": "" for n in range(4)} | {"work/a.py": "1", "big.csv": "x" * 2**21}
    sample.write(agent.directory, files | {"env/pyvenv.cfg": "", "env/b.py": "", "held/c.py": "", ".aws/d.py": ""})
    os.mkfifo(agent.directory / "pipe.py")
    private_paths.add(agent.directory / "held", private_paths.Kind.SECRET)
    found = recorded(api, submit(agent, "a"))
    assert (found["paths"], found["notes"][0]) == (
        ["work/a.py"],
        "Left out of the snapshot for their size: work/images.",
    )

    monkeypatch.setattr(code, "MAX_BYTES", 10)
    sample.write(agent.directory, {"b.py": "x" * 11})
    ended = agent.ended(submit(agent, "b"))["experiment"]
    assert (ended["status"], ended["provenance"]["snapshot"]) == ("succeeded", None)
    assert (
        "The code was not recorded: it has more than"
        in agent("sii_rerun_experiment", experiment_id=ended["id"])["error"]
    )


def test_a_job_gets_its_variables_and_no_secret_is_stored_in_the_clear(agent, api, person, api_of):
    env = {"MODE": "fast {param:n}", "HF_TOKEN": "hunter2-hunter2-x"}
    reply = submit(agent, "r", "sh", "-c", 'echo "$MODE ${#HF_TOKEN} $HF_TOKEN"', env=env, params={"n": 1})
    assert agent.ended(reply)["log_tail"] == "fast 1 17 [masked]\n"
    assert recorded(api, reply)["env"] == {"MODE": "fast 1", "HF_TOKEN": "[masked]"}
    rows = [*Experiment.objects.all(), *Resource.objects.all(), *Execution.objects.all()]
    assert "hunter2" not in serializers.serialize("json", rows)
    again = agent("sii_rerun_experiment", experiment_id=reply["experiment"]["id"], params={"n": 2})
    assert agent.ended(again)["log_tail"] == "fast 2 17 [masked]\n"

    organise.set_role(agent.fake_agents.caller, agent.fake_agents.project, (other := person("other")).user, "editor")
    url = f"/api/experiments/{reply['experiment']['id']}/rerun"
    assert api_of(other).post(url, {}).json()["code"] == "secrets_needed"
    assert api_of(other).post(url, {"env": {"HF_TOKEN": "mine"}}).status_code == 201
    assert "cannot be given" in agent.shell("true", "x", env={"CUDA_VISIBLE_DEVICES": "0"})["error"]
    assert parameters.fill("{param:.2f} ${input:-a}", {}) == "{param:.2f} ${input:-a}"
    assert "names no param" in agent.shell("echo {param:lr}", "x")["error"]
    assert "do not run in the Task's directory" in agent.toy("x", env={"A": "b"})["error"]


def test_code_that_changes_while_a_job_is_queued_is_reported(agent, held_job):
    sample.write(agent.directory, {"train.sh": "echo old\n", "same.py": "1", "notes.md": "old"})
    cpus = len(os.sched_getaffinity(0))
    blocker = held_job(agent, cpus=cpus)
    waiting = submit(agent, "late", "sh", "train.sh", cpus=cpus)
    sample.write(agent.directory, {"train.sh": "echo new\n", "same.py": "1", "notes.md": "new"})
    blocker.end()
    ended = agent.ended(waiting)
    assert (ended["log_tail"], ended["experiment"]["provenance"]["changed_before_start"]) == ("new\n", ["train.sh"])
    assert "changed between submission and start" in ended["experiment"]["problem"]
    assert blocker.row.provenance["changed_before_start"] == []


def test_a_rerun_runs_the_recorded_code_beside_the_data_and_spares_the_first_results(agent, sandboxed):
    files = {"train.sh": TRAIN, ".gitignore": "data/\nout/\n", "data/rows.txt": "rows"}
    (repo := Repository(agent.directory, files)).commit()
    (agent.directory / "out").mkdir()
    sample.write(agent.directory, {"data/held/case": ""})
    private_paths.add(agent.directory / "data/held", private_paths.Kind.SECRET)
    command = ["sh", f"{agent.directory}/train.sh", "--lr", "0.1"]
    first = agent.ended(submit(agent, "r", *command, params={"lr": 0.1, "seed": 1}, group="g"))["experiment"]
    repo.commit({"train.sh": TRAIN.replace("v1", "v2")})

    sample.write(agent.directory, {"data/held/newer": ""})

    asked = {"experiment_id": first["id"], "params": {"lr": 0.01}, "request_id": "again"}
    again = agent.ended(agent("sii_rerun_experiment", **asked))
    assert again["log_tail"] == "v1 0.01 rows\n"
    assert (again["experiment"]["group"], again["experiment"]["params"]) == ("g", {"lr": 0.01, "seed": 1})
    assert again["experiment"]["provenance"] == first["provenance"] | {"rerun_of": first["id"]}
    assert ((agent.directory / "out/model.txt").read_text(), repo("status", "--porcelain")) == ("v1 0.1 rows\n", "")
    assert agent("sii_rerun_experiment", **asked)["experiment"]["id"] == again["experiment"]["id"]
    assert [path.name for path in agent.directory.glob(".sciencediscovery/reruns/*/data/*")] == ["rows.txt"]
    third = agent("sii_rerun_experiment", experiment_id=again["experiment"]["id"])
    assert agent.ended(third)["log_tail"] == "v1 0.01 rows\n"
    assert (
        agent("sii_rerun_experiment", experiment_id=first["id"], params={"seed": 2})["code"] == "param_not_in_command"
    )


def test_two_runs_are_compared_and_a_rerun_imports_the_recorded_package(agent, cli, console):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", agent.directory / "env"], check=True)
    [site] = agent.directory.glob("env/lib/python*/site-packages")
    sample.write(site, {"Some_Lib-1.0.dist-info/METADATA": "", "own.pth": f"{agent.directory}/src\n"})
    sample.write(agent.directory, {"src/own.py": "print('v1')\n", "rows.csv": "1"})

    def run(name, lr):
        reply = submit(agent, name, "env/bin/python", "-Bm", "own", params={"lr": lr}, inputs={"rows": "rows.csv"})
        return agent.ended(reply)["experiment"]["id"]

    first = run("a", 1)
    (site / "Some_Lib-1.0.dist-info").rename(site / "Some_Lib-2.0.dist-info")
    sample.write(agent.directory, {"src/own.py": "print('v2')\n", "rows.csv": "2"})
    second = run("b", 2)
    found = cli.on_laptop(console.user).run("experiment", "compare", first, second)
    assert [(one["kind"], one["name"]) for one in found["differences"]] == [
        ("param", "lr"),
        ("input", "rows"),
        ("package", "some-lib"),
    ]
    assert (found["changed_files"], "-print('v1')\n+print('v2')" in found["diff"]) == (["src/own.py"], True)
    assert agent("sii_compare_experiments", experiment_id=first, other=second) == found

    again = cli.run("experiment", "rerun", first)["experiment"]
    sample.eventually(lambda: agent.fake_agents.poll() or Experiment.objects.get(pk=again["id"]).has_ended)
    assert cli.run("experiment", "logs", again["id"])["text"] == "v1\n"
    assert again["provenance"]["notes"] == [
        "These inputs have changed since the run that it repeats: rows.",
        "Its packages differ from those of the run that it repeats.",
    ]


def test_over_ssh_the_snapshot_has_what_was_pushed(fake_agents, box, api):
    agent = Outsider(fake_agents, runner="box")
    sample.write(agent.directory, {"train.sh": f"mkdir out; {TRAIN}", "data/rows.txt": "rows", ".gitignore": "data/"})
    agent("push_files", runner="box", task_id=agent.task_id)
    sample.write(agent.directory, {"train.sh": "echo never pushed", "later.py": ""})
    reply = agent.ended(submit(agent, "r", "sh", "train.sh", "--lr", "1", outputs=["out"], inputs={"rows": "data"}))
    found = recorded(api, reply)
    assert (found["paths"], found["machine"]["name"]) == ([".gitignore", "train.sh"], "box")
    assert found["notes"][:2] == [
        "The snapshot has box's copy of train.sh, and the server's differs.",
        "Not on box, and so not in the snapshot: later.py.",
    ]
    Path(locations.mirror(fake_agents.session, box.id, agent.directory), "train.sh").write_text("echo edited")
    again = agent.ended(agent("sii_rerun_experiment", experiment_id=reply["experiment"]["id"], params={"lr": 2}))
    inputs = {"model": f"artifact:{again['experiment']['id']}/out/model.txt"}
    assert agent.ended(submit(agent, "use", "cat", "{input:model}", inputs=inputs))["log_tail"] == "v1 2 rows\n"


def test_the_pages_show_the_code_as_text_and_run_it_again(agent, client, console):
    (repo := Repository(agent.directory, {"t.sh": "echo $2\n"})).commit()
    sample.write(repo.path, {"t.sh": "echo rate $2 | tee '<i>.txt' # <b>\n"})
    reply = submit(agent, "r", "sh", "t.sh", "--lr", "1", params={"lr": 1, "seed": 7}, outputs=["*.txt"])
    url = f"/experiments/{agent.ended(reply)['experiment']['id']}"
    client.force_login(console.user)
    assert "+echo rate $2 | tee &#x27;&lt;i&gt;.txt&#x27; # &lt;b&gt;" in client.get(url, {"tab": "code"}).text
    assert client.get(url, {"tab": "code", "file": "../x"}).status_code == 404
    assert "rate 1" in client.get(url, {"tab": "log", "grep": "ra.e"}).text
    assert client.get(url, {"tab": "log", "grep": "("}).status_code == 400

    refused = client.post(f"{url}/rerun", {"param-0": "1", "param-1": "8"})
    assert (refused.status_code, 'value="8"' in refused.text, "where the command takes seed" in refused.text) == (
        400,
        True,
        True,
    )
    page = client.post(f"{url}/rerun", {"param-0": "0.5", "param-1": "7"}).url
    assert Experiment.objects.get(pk=page.rpartition("/")[2]).params == {"lr": 0.5, "seed": 7}
    assert "sh t.sh --lr 0.5" in client.get(page, {"tab": "compare"}).text


def test_a_run_from_the_console_is_run_again_over_rest_only_by_its_own_user(
    fake_agents, cli, api, person, api_of, tmp_path
):
    sample.write(folder := tmp_path / "project", {"t.sh": "cat $1", "rows.csv": "rows"})
    flags = ["--directory", folder, "--input", "rows=rows.csv", "--env", "A=b", "--output", "*.pt"]
    first = cli.run("experiment", "submit", *flags, "--", "sh", "t.sh", "{input:rows}")["experiment"]["id"]
    again = Experiment.objects.get(pk=api.post(f"/api/experiments/{first}/rerun", {}).json()["experiment"]["id"])
    sample.eventually(lambda: fake_agents.poll() or Experiment.objects.get(pk=again.pk).has_ended)
    assert cli.run("experiment", "logs", again.id)["text"] == "rows"
    organise.set_role(fake_agents.caller, fake_agents.project, (other := person("other")).user, "editor")
    assert api_of(other).post(f"/api/experiments/{first}/rerun", {}).json()["code"] == "path_not_allowed"


def test_a_rerun_has_its_own_completion_file(agent):
    script = """echo '{"run_id": "'$2'", "exit_code": 0}' > done.json"""
    sample.write(agent.directory, {"t.sh": script})
    first = agent.ended(submit(agent, "one", "sh", "t.sh", "--run-id", "one", completion_file="done.json"))
    again = agent.ended(agent("sii_rerun_experiment", experiment_id=first["experiment"]["id"]))["experiment"]
    assert (again["status"], again["completion_scope"]) == ("succeeded", "completion_file")


def test_the_python_behind_a_pyenv_shim_is_found(tmp_path):
    programs = [f"pyenv/{folder}/python3" for folder in ("shims", "versions/3.9.1/bin", "versions/3.12.10/bin")]
    sample.write(tmp_path, dict.fromkeys(programs, "") | {"pyenv/version": "3.9.1\n", "work/.python-version": "3.12"})
    for program in programs:
        (tmp_path / program).chmod(0o755)
    chosen = [packages.interpreter([str(tmp_path / programs[0])], str(tmp_path / cwd))["path"] for cwd in ("", "work")]
    assert chosen == [str(tmp_path / program) for program in programs[1:]]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("t --batch-size 8 --epochs 8", "t --batch-size 16 --epochs 8"),
        ("t --batch_size=8", "t --batch_size=16"),
        ("t +batch_size=8 eval_batch_size=8", "t +batch_size=16 eval_batch_size=8"),
        ("t -b 8.0 --epochs 80", "t -b 16 --epochs 80"),
        (
            ["sh", "-c", "t --batch-size '8'; u --batch-size-max 8"],
            ["sh", "-c", "t --batch-size 16; u --batch-size-max 8"],
        ),
        (["--wrap", "t batch_size=8 > log"], ["--wrap", "t batch_size=16 > log"]),
        ("t {param:batch_size} 8", "t {param:batch_size} 8"),
        ("t -b 8 --epochs 8", None),
        ("t --config c.yaml", None),
    ],
)
def test_a_parameter_is_changed_only_where_that_is_clear(before, after):
    words = lambda command: command.split() if isinstance(command, str) else command  # noqa: E731
    try:
        changed = parameters.change(Command(words(before), {}), "batch_size", {"batch_size": 8}, 16).args
    except Invalid:
        changed = None
    assert changed == words(after)


def test_files_that_a_campaign_holds_out_later_come_back_by_no_way(agent, api):
    Repository(agent.directory, {"a.sh": "cat cases/*; echo 7 > cases/made.txt\n"}).commit()
    sample.write(agent.directory, {"cases/labels.json": "the-answers\n"})
    first = submit(agent, "r", "sh", "a.sh", outputs=["cases/made.txt"])
    which = {"experiment_id": agent.ended(first)["experiment"]["id"]}
    keeping.keep_due()
    assert (b"the-answers" in fetch(api, first, "code/diff"), agent("sii_list_artifacts", **which)["count"]) == (
        True,
        1,
    )
    private_paths.add(agent.directory / "cases", private_paths.Kind.SECRET)

    assert (recorded(api, first)["paths"], agent("sii_list_artifacts", **which)["count"]) == (["a.sh"], 0)
    assert b"the-answers" not in fetch(api, first, "code/diff")
    assert agent("sii_compare_experiments", **which, other=submit(agent, "s")["experiment"]["id"])["diff"] == ""
    agent("sii_rerun_experiment", **which, request_id="t")
    assert [path.name for path in agent.directory.glob(".sciencediscovery/reruns/*/cases/labels*")] == []


def test_a_rerun_at_the_console_is_shown_only_what_its_operator_names(agent, cli, sandboxed, tmp_path):
    sample.write(tmp_path, {"theirs/a": "", "mine/a": ""})
    first = submit(agent, "r", "ls", f"{tmp_path}/theirs")["experiment"]["id"]
    again = cli.run("experiment", "rerun", first, "--env", f"DATA={tmp_path}/mine")["experiment"]["id"]
    shown = Experiment.objects.get(pk=again).resource.reach["shown"]
    assert (f"{tmp_path}/theirs" in shown, f"{tmp_path}/mine" in shown) == (False, True)


def test_a_wildcard_output_takes_no_tracked_file_from_the_snapshot(agent, api):
    Repository(agent.directory, {"config.json": "{}", "a.py": ""}).commit()
    sample.write(agent.directory, {"result.json": "{}", "new/model.json": "{}"})
    assert recorded(api, submit(agent, "r", outputs=["*.json"]))["paths"] == ["a.py", "config.json", "new/model.json"]


def test_a_plain_key_or_a_commit_in_a_url_is_not_masked_in_logs(agent):
    commit, token = "0a1b" * 10, "hf_4Xy9Qm2Zk7Lp3Vn8Rt"
    env = {"CACHE_KEY": "imagenet_train_resized", "DATA": f"https://example.org/raw/{commit}/a.csv", "HF_TOKEN": token}
    submit(agent, "r", env=env)
    masked = masking.for_project(agent.fake_agents.project.id).text(f"imagenet_train_resized {commit} {token}")
    assert masked == f"imagenet_train_resized {commit} [masked]"
