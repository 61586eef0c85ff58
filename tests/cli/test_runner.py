"""A remote machine from the console, with no server up."""

from pathlib import Path

from tests import sample
from tests.lab import Lab
from tests.runners import channel


def test_a_machine_is_added_from_ssh_config_and_runs_an_experiment(tmp_path, machine, sshd):
    lab = Lab(tmp_path).migrated()
    entry = f"Host gpu\n HostName 127.0.0.1\n Port {sshd.port}\n User ada\n IdentityFile {machine.folder}/client\n"
    sample.write(tmp_path, {"config": entry, "job.sh": "id -un > who"})
    offered = lab.run("runner", "add", "gpu", "--ssh-config", "config")["offered_host_key"]["fingerprint"]
    assert lab.run("runner", "select", "gpu", code=2)["code"] == "runner_not_ready"
    card = lab.run("runner", "trust", "gpu", offered)
    assert lab.run("runner", "select", "gpu")["effective_remote_runner_host_ids"] == [card["id"]]
    lab.run("workspace", "push", "job.sh", "--runner", "gpu")
    experiment = lab.run("experiment", "submit", "--runner", "gpu", "--", "sh", "job.sh")["experiment"]
    assert lab.run("wait", experiment["id"])["results"][0]["status"] == "succeeded"
    lab.run("workspace", "pull", "who", "new/", "--runner", "gpu")
    assert (tmp_path / "new/who").read_text() == "ada\n"

    # The server's copy of `who` is now out of date, and belongs to neither of these.
    (there := next(Path(card["machine"]["data_dir"]).glob("workspaces/*/who"))).write_text("newer")
    sample.write(tmp_path, {"code/other.sh": ""})
    lab.run("workspace", "push", "code", ".", "--runner", "gpu", "--overwrite")
    assert there.read_text() == "newer"
    there.unlink()
    lab.run("workspace", "pull", ".", "back", "--runner", "gpu")
    assert sorted(path.name for path in (tmp_path / "back").iterdir()) == ["job.sh", "other.sh"]
    assert lab.run("runner", "remove", "gpu", code=2)["code"] == "runner_selected"


def test_runner_serve_needs_no_data_directory_and_builds_an_environment(tmp_path, provisioner):
    token = {"SCIENCEDISCOVERY_RUNNER_TOKEN": "a token that is long enough"}
    lab = Lab(
        tmp_path, **token, **{f"SCIENCEDISCOVERY_{name}": value for name, value in provisioner.items()}
    ).migrated()
    far = Lab(tmp_path / "far", SCIENCEDISCOVERY_HOME="/proc/none", **token)
    with (
        far.spawn("runner", "serve", "--port", 0, "--data-dir", "data") as runner,
        channel.serving(tmp_path / "c") as url,
    ):
        try:
            port = runner.stdout.readline().partition(" port ")[2].partition(".")[0]
            assert lab.run("runner", "add", "own", f"http://127.0.0.1:{port}")["state"] == "connected"
            lab.run("environment", "sources", "--channel", url)
            built = lab.run("environment", "create", "e", "greet", "--runner", "own")
            assert (built["state"], built["prefix"].startswith(f"{far.folder}/data/")) == ("ready", True)
            assert lab.run("environment", "install", "e", "nothing", "--runner", "own", code=2)["state"] == "failed"
        finally:
            runner.terminate()
