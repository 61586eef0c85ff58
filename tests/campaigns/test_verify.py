import hashlib
import json
import random
import shutil
import subprocess

import pytest

from apps.campaigns.arguments import KnowledgeArguments, PatchArguments
from apps.campaigns.attempts import consult
from apps.campaigns.storage import export, folder
from apps.campaigns.storage.verify import verify
from tests import sample
from tests.lab import Lab


@pytest.fixture
def finished(campaign_driver):
    """With a check, knowledge, a failure, a crash, a head to head and a final."""
    (campaign_driver.folder / "TASK.md").write_text("Lower the score.")
    campaign_driver.start(instructions=str(campaign_driver.folder / "TASK.md")).check()
    asked = KnowledgeArguments(query="loop", context_bytes=2000, relevance_method="lexical")
    consult.deliver(campaign_driver.caller, campaign_driver.campaign, asked)
    campaign_driver.edit(20).round()
    campaign_driver.edit(5, "raise OSError('no device')").round()
    campaign_driver.resume()
    campaign_driver.edit(5).round()
    campaign_driver.edit(4, "print('hello')").round()
    return campaign_driver.final()


def test_a_copy_is_accepted_on_an_empty_data_directory_and_any_changed_byte_is_named(
    campaign_driver, finished, tmp_path
):
    size, chunks = export.archive(campaign_driver.campaign)
    (tmp_path / "evidence.tar.gz").write_bytes(b"".join(chunks))
    assert size == (tmp_path / "evidence.tar.gz").stat().st_size
    subprocess.run(["tar", "xzf", "evidence.tar.gz"], cwd=tmp_path, check=True)
    copy, lab = shutil.copytree(tmp_path / campaign_driver.id, tmp_path / "copy"), Lab(tmp_path / "reviewer")
    reply = lab.run("campaign", "verify", "--directory", copy, "--expect", finished.root_digest.upper())
    assert (reply["verified"], reply["final_verdict"], reply["attempts"]) == (True, "PASS", 6)
    assert not list(lab.home.glob("*.sqlite3"))

    files, generator = [path for path in copy.rglob("*") if path.is_file()], random.Random(1)
    assert reply["files"] == len(files)
    for path in files:
        original = path.read_bytes()
        for place in {0, len(original) - 1, generator.randrange(len(original))}:
            path.write_bytes(original[:place] + bytes([original[place] ^ 1]) + original[place + 1 :])
            assert [problem.file for problem in verify(copy).problems] == [str(path.relative_to(copy))]
        path.write_bytes(original)

    (copy / "final/candidate/extra.py").write_text("")
    (copy / "final/candidate/solver.py").unlink()
    reply = lab.run("campaign", "verify", "--directory", copy, code=1)
    assert [problem["file"] for problem in reply["problems"]] == [
        f"final/candidate/{n}.py" for n in ("solver", "extra")
    ]
    assert "other evidence" in verify(campaign_driver.directory, "0" * 64).message


def forge(directory, change):
    """Alter the final's observation, and mend every hash that would give that away."""
    path, summary = directory / "final/observation.json", json.loads((directory / "summary.json").read_text())
    observation = json.loads(path.read_text())
    change(observation)
    path.write_bytes(folder.pretty(observation))
    digest = summary["status"]["root_digest"] = hashlib.sha256(path.read_bytes()).hexdigest()
    evidence = {"evidence": {"path": "", "sha256": digest}}
    summary["status"]["assessment"] = observation["judgement"]["assessment"] | evidence
    summary["attempts"][-1] |= {"assessment": summary["status"]["assessment"], "note": observation["note"]}
    reseal(directory, summary)


def reseal(directory, summary):
    (directory / "state.json").write_bytes(state := folder.pretty(summary["status"]))
    summary["state_sha256"] = hashlib.sha256(state).hexdigest()
    (directory / "summary.json").write_bytes(folder.seal(folder.pretty(summary)))


def test_a_forgery_with_mended_hashes_is_caught_by_recomputing_or_by_the_root_digest(
    campaign_driver, finished, tmp_path
):
    forgeries = {
        "does not follow from the saved": lambda o: o["judgement"]["assessment"].update(improvement_pct=99.0),
        "did not call for": lambda o: o["facts"].update(seed="another"),
        "does not follow on from": lambda o: o.update(previous_sha256=None),
        "other evidence": lambda o: o.update(note="Only the digest gives this one away."),
    }
    for words, change in forgeries.items():
        forge(copy := shutil.copytree(campaign_driver.directory, tmp_path / words), change)
        assert words in verify(copy, finished.root_digest).message

    retellings = [
        lambda s: s["status"]["assessment"].update(improvement_pct=99.0),
        lambda s: s["status"]["best"].update(round=1),
        lambda s: s["attempts"][3].update(kind="final"),
        lambda s: s["attempts"][3].update(note="Another hypothesis"),
    ]
    for number, change in enumerate(retellings):
        copy = shutil.copytree(campaign_driver.directory, tmp_path / str(number))
        change(summary := json.loads((copy / "summary.json").read_text()))
        reseal(copy, summary)
        assert [problem.file for problem in verify(copy, finished.root_digest).problems] == ["summary.json"]


def test_the_best_candidate_is_a_patch_that_git_applies(campaign_driver, tmp_path, api):
    sample.write(campaign_driver.repo, {"gone.txt": "x\n", "a b/ü.txt": "no newline", "run.sh": "true\n"})
    campaign_driver.start(include=["."])
    assert export.patch(campaign_driver.campaign, PatchArguments()) == b""
    before = shutil.copytree(campaign_driver.repo, tmp_path / "before")
    (campaign_driver.repo / "gone.txt").unlink()
    (campaign_driver.repo / "run.sh").chmod(0o755)
    (campaign_driver.repo / "table.bin").write_bytes(bytes(range(256)))
    (campaign_driver.repo / "a b/ü.txt").write_bytes(b"one\r\ntwo\r\n")
    campaign_driver.edit(1).round()
    reply = api.get(f"/api/campaigns/{campaign_driver.id}/export").json()
    assert (reply["round"], reply["confirmed"], reply["files"]) == (1, False, 5)
    subprocess.run(["git", "apply"], input=reply["patch"].encode(), cwd=before, check=True)

    def contents(root):
        return {p.relative_to(root): (p.read_bytes(), p.stat().st_mode) for p in root.rglob("*") if p.is_file()}

    assert contents(before) == contents(campaign_driver.repo)
