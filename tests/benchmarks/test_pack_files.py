import json
import os
import shutil

import pytest

from apps.benchmarks.rules import pack
from apps.campaigns.arguments import StartArguments
from apps.errors import Invalid

SHIPPED = pack.KIT.parent / "packs"
MANIFEST = {"id": "sum", "version": "1.0", "title": "Sum", "summary": "Add up.", "candidate_files": ["sum.py"]}
COMMANDS = {"measure_command": "{python} {protocol}/checks/run.py", "quality_command": ["true"]}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "a pack"
    explodes = "raise SystemExit('pack code ran')"
    write(folder, {"TASK.md": "# Sum\n\nBe quick.\n", "baseline/sum.py": explodes, "checks/run.py": explodes})
    write(folder, {"optimization.py": explodes})
    declare(folder)
    return folder


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def declare(folder, **changes):
    write(folder, {"task.json": json.dumps(MANIFEST | changes, indent=2, ensure_ascii=False)})


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def assert_broken(folder, file, cause):
    with pytest.raises(Invalid) as refusal:
        pack.read(folder)
    assert (refusal.value.code, refusal.value.details) == ("invalid_pack", {"folder": str(folder), "file": file})
    assert f"{folder} is broken at {file}: " in refusal.value.message
    assert cause in refusal.value.message


@pytest.mark.parametrize("name", ["denoising-block", "moe-forward", "speech-frontend"])
def test_a_shipped_pack_has_settings_that_a_campaign_takes(name):
    found = pack.read(SHIPPED / name)
    settings = {key: value for key, value in found.settings.items() if key != "allow_setup_cost"}
    arguments = StartArguments.parse({**settings, "repo": "repo", "include": found.candidate_files})
    assert (found.id, arguments.metric_unit, arguments.direction) == (name, "ms", "minimize")


def test_the_kit_supplies_commands_and_files_and_defaults_win(folder):
    write(folder, {"checks/data/w.bin": b"\xff", "checks/__pycache__/run.pyc": "", "notes.txt": ""})
    declare(folder, defaults={"rounds": 3, "metric-unit": "ms/call", "maxPairs": 9}, requires={"programs": ["cc"]})
    found = pack.read(folder)
    assert found.uses_kit
    assert found.settings["allow_setup_cost"] is True
    assert found.settings.items() >= {"rounds": 3, "metric_unit": "ms/call", "max_pairs": 9}.items()
    assert (found.requires.python_modules, found.requires.programs, found.requires.gpus) == (["numpy"], ["cc"], 0)
    own = {name: path for name, path in found.protocol_files.items() if not name.startswith("kit/")}
    assert own == {name: folder / name for name in ("checks/data/w.bin", "checks/run.py", "optimization.py")}
    assert found.protocol_files["kit/run.py"].is_file()


def test_only_a_pack_with_a_holdout_asks_for_one_and_it_stays_out_of_the_protocol(folder):
    found = pack.read(folder)
    assert found.holdout is None
    assert "{holdout}" not in found.settings["quality_command"]
    write(folder, {"holdout/cases.json": '{"big": {"size": 9}}'})
    held = pack.read(folder)
    assert held.holdout == folder / "holdout"
    assert held.settings["quality_command"].endswith(" {holdout}")
    assert held.protocol_files == found.protocol_files


def test_a_pack_without_the_kit_brings_its_own_commands(folder):
    (folder / "optimization.py").unlink()
    write(folder, {"holdout/audio.wav": b"RIFF"})
    declare(folder, defaults={"measure_command": "true"})
    assert_broken(folder, "task.json", "must give quality_command")
    declare(folder, defaults=COMMANDS)
    found = pack.read(folder)
    assert (found.uses_kit, found.settings, list(found.protocol_files)) == (False, COMMANDS, ["checks/run.py"])
    assert (found.requires.python_modules, found.holdout) == ([], folder / "holdout")


def test_files_saved_on_windows_read_the_same(folder):
    declare(folder, title="Größe 求和")
    before = pack.read(folder)
    for name in ("task.json", "TASK.md"):
        write(folder, {name: b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n")})
    assert pack.read(folder) == before
    assert (before.title, before.task) == ("Größe 求和", "# Sum\n\nBe quick.\n")


def test_other_spellings_are_made_plain(folder):
    write(folder, {"baseline/lib/fast.py": ""})
    declare(folder, version=2, candidate_files=["./sum.py", "lib/", "."])
    (link := folder.with_name("link")).symlink_to(folder)
    found = pack.read(link)
    assert (found.folder, found.version, found.candidate_files) == (folder, "2", ["sum.py", "lib", "."])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"id": "../Sum"}, "id: "),
        ({"version": 1.1}, "version: "),
        ({"title": " "}, "title: "),
        ({"summary": None}, "summary: "),
        ({"default": {}}, "did you mean defaults"),
        ({"candidate_files": []}, "candidate_files: "),
        ({"candidate_files": ["su"]}, "names su, and baseline/ has no such file"),
        ({"candidate_files": ["../checks/run.py"]}, "within baseline/"),
        ({"candidate_files": ["/sum.py"]}, "within baseline/"),
        ({"requires": {"gpus": -1}}, "requires.gpus: "),
        ({"requires": {"cpus": True}}, "requires.cpus: must be a number"),
        ({"requires": {"ram": 1}}, "requires.ram: not a known setting"),
        ({"requires": {"python_modules": ["numpy>=2"]}}, "requires.python_modules.0: "),
        ({"defaults": []}, "defaults: "),
        ({"defaults": {"max_pairs": 8, "max-pairs": 9}}, "max_pairs is given twice"),
        *(
            ({"defaults": {key: "x"}}, f"{key} is set when a campaign starts")
            for key in ("repo", "protocol", "directory", "runner", "python", "input", "session", "holdout", "requestId")
        ),
    ],
)
def test_a_wrong_field_is_named(folder, changes, cause):
    declare(folder, **changes)
    assert_broken(folder, "task.json", cause)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("task.json", '{\n"id": "sum",\n}', "line 3"),
        ("task.json", "[]", "must hold a JSON object"),
        ("task.json", "[" * 100_000, "nested too deeply"),
        ("task.json", "{}".encode("utf-16"), "Save it as UTF-8"),
        ("TASK.md", "Größe".encode("cp1252"), "Save it as UTF-8"),
        ("TASK.md", "Sum".encode("utf-16-le"), "UTF-8"),
        ("TASK.md", " \n", "must describe the task"),
        ("TASK.md", "x" * (2**20 + 1), "larger than 1 MiB"),
        ("holdout/cases.json", '{"size": 9}', "each case's name"),
        ("holdout/cases.json", "{}", "each case's name"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_file_that_cannot_be_used_is_named(folder, name, content, cause):
    write(folder, {name: content})
    assert_broken(folder, name, cause)


@pytest.mark.parametrize("name", ["task.json", "TASK.md", "baseline/", "checks/"])
def test_a_missing_part_is_named(folder, name):
    remove(folder / name)
    assert_broken(folder, name, "missing")


def test_a_holdout_that_the_kit_would_not_read_is_refused(folder):
    write(folder, {"holdout/case.json": "{}"})
    assert_broken(folder, "holdout/cases.json", "No such file")


@pytest.mark.parametrize("name", ["task.json", "optimization.py", "baseline", "baseline/sum.py", "checks/run.py"])
def test_a_link_is_refused(folder, name):
    (folder / name).symlink_to((folder / name).rename(folder.with_name("elsewhere")))
    assert_broken(folder, name, "symbolic link")


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("TASK.md", os.mkfifo, "must be a regular file"),
        ("optimization.py", os.mkdir, "must be a regular file"),
        ("checks", lambda path: path.touch(), "must be a folder"),
    ],
)
def test_a_part_of_the_wrong_kind_is_refused(folder, name, make, cause):
    remove(folder / name)
    make(folder / name)
    assert_broken(folder, name, cause)


def test_a_name_that_is_not_utf_8_is_refused(folder):
    write(folder, {os.fsdecode(b"checks/\xff"): ""})
    assert_broken(folder, r"'checks/\udcff'", "UTF-8")


def test_a_pack_that_is_too_large_is_refused(folder, monkeypatch):
    with (folder / "checks/weights").open("wb") as file:
        file.truncate(pack.MAX_MIB * 2**20 + 1)
    assert_broken(folder, "checks/weights", "past 256 MiB")
    monkeypatch.setattr(pack, "MAX_ENTRIES", 1)
    with pytest.raises(Invalid, match="files and folders"):
        pack.read(folder)


def test_what_is_not_a_folder_is_refused(folder):
    for path in (folder / "task.json", folder / "absent"):
        with pytest.raises(Invalid, match="is broken: it is not a folder"):
            pack.read(path)
