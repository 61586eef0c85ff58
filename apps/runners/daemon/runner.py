"""All that the server can ask of a Runner. Each call takes and gives plain data, and can be repeated."""

from __future__ import annotations

import base64
import contextlib
import glob
import hashlib
import json
import os
import time
from typing import cast

from . import machine, wire
from .execution import job_log, queue_file
from .filesystem import disk_reserve, growing, hashes, locks, outputs, safe_paths, surroundings, transfer
from .filesystem.files import blob_path, hash_file, read_json, remove, size_of, write_json
from .filesystem.trees import Copy
from .processes import asking
from .programs import Launcher, variables

MAX_INPUT_FILES = 1_000_000
CLAIM = {"alive", "claimed", "exit.json"}


class Runner:
    def __init__(self, data_dir: str, blob_dir: str) -> None:
        self._data_dir, self._blob_dir = data_dir, blob_dir
        self._launcher = Launcher(data_dir, blob_dir)

    def probe(self) -> wire.Machine:
        return machine.describe(self._data_dir)

    def locate(self, path: str) -> wire.Located:
        return machine.locate(path)

    def locate_existing(self, paths: list[str]) -> dict[str, wire.Located]:
        return {path: machine.locate(path) for path in paths if os.path.exists(path)}

    def missing_blobs(self, wanted: list[str]) -> list[str]:
        return [sha256 for sha256 in wanted if not os.path.exists(blob_path(self._blob_dir, sha256))]

    def put_blobs(self, sizes: dict[str, int], parcel: wire.Parcel) -> None:
        files = {blob_path(".", sha256)[2:]: [sha256, 0o600, size] for sha256, size in sizes.items()}
        if rejected := transfer.receive(os.path.realpath(self._blob_dir), files, parcel):
            raise OSError(f"the bytes sent as {os.path.basename(rejected[0])} have another hash")

    def start(self, execution_id: str, block: wire.Block | wire.Job) -> None:
        """Start an Execution. However often this is called, and wherever a caller dies, it runs at most once."""
        folder = self._folder(execution_id)
        if os.path.exists(f"{folder}/claimed"):
            return
        os.makedirs(folder, exist_ok=True)
        write_json(f"{folder}/block.json", block)
        disk_reserve.reserve(folder)
        self._launcher.launch(folder, cast(wire.Job, block).get("inherit", []))

    def status(self, execution_id: str, after: int = 0) -> wire.Status:
        """An Execution's status, with the steps from index `after` on."""
        return self.statuses({execution_id: after})[execution_id]

    def statuses(self, after: dict[str, int]) -> dict[str, wire.Status]:
        found = {execution_id: self._status(execution_id, index) for execution_id, index in after.items()}
        queued = [execution_id for execution_id, status in found.items() if status["state"] == "queued"]
        reasons = queue_file.reasons(self._data_dir) if queued else {}
        for execution_id in queued:
            found[execution_id]["waiting_for"] = reasons.get(execution_id, "")
        return found

    def _status(self, execution_id: str, after: int) -> wire.Status:
        folder = self._folder(execution_id)
        if not os.path.exists(f"{folder}/claimed"):
            return wire.Status(state="new", steps=[], ending=None)
        # In this order, so that a block which ends meanwhile is neither called lost nor missing its last step.
        alive = locks.is_held(f"{folder}/alive")
        ending, steps, begun = None, [], os.path.exists(f"{folder}/steps.jsonl")
        # A record that a power cut left unreadable is as good as none.
        with contextlib.suppress(FileNotFoundError, ValueError):
            ending = read_json(f"{folder}/exit.json")
        with contextlib.suppress(FileNotFoundError, ValueError), open(f"{folder}/steps.jsonl") as journal:
            for line in journal.readlines()[after:]:
                steps.append(json.loads(line))
        if ending and not os.path.exists(f"{folder}/block.json"):  # cleared: only a restored server still asks
            return wire.Status(state="lost", steps=[], ending=None)
        if ending or not alive:
            return wire.Status(state="ended" if ending else "lost", steps=steps, ending=ending)
        return wire.Status(state="running" if begun or steps else "queued", steps=steps, ending=None)

    def wait(self, execution_id: str, seconds: float) -> None:
        """Wait up to `seconds` for an Execution to end."""
        self.wait_for_any([execution_id], seconds)

    def wait_for_any(self, execution_ids: list[str], seconds: float) -> None:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < seconds:
            if any(os.path.exists(f"{self._folder(execution_id)}/exit.json") for execution_id in execution_ids):
                return
            time.sleep(min(0.002 + waited / 20, 0.1))

    def read(self, execution_id: str, names: list[str]) -> list[str]:
        """The contents of steps' files, such as `3.stdout`, in base 64."""
        contents = []
        for name in names:
            with open(f"{self._folder(execution_id)}/{name}", "rb") as file:
                contents.append(base64.b64encode(file.read()).decode())
        return contents

    def tail(self, execution_id: str, size: int) -> str:
        """The end of what a job has printed so far."""
        return job_log.tail(self._folder(execution_id), size).decode(errors="replace")

    def peek(self, path: str, limit: int) -> wire.Peek:
        return safe_paths.peek(path, limit)

    def peek_folders(self, paths: list[str], limit: int) -> list[dict[str, str]]:
        """The text of the small files in each folder, by name."""
        return [safe_paths.peek_folder(path, limit) for path in paths]

    def tail_file(self, path: str, size: int) -> str:
        with safe_paths.file(path) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size).decode(errors="replace")

    def file_sizes(self, paths: list[str]) -> dict[str, int]:
        return growing.sizes(paths)

    def idle_seconds(self, paths: list[str]) -> float | None:
        return growing.idle_seconds(paths)

    def read_range(self, path: str, offset: int, size: int) -> str:
        """Up to `size` bytes of a file, in base 64."""
        return base64.b64encode(growing.read(path, offset, size)).decode()

    def event_files(self, directory: str) -> list[str]:
        return growing.event_files(directory)

    def ask(self, argv: list[str], env: dict[str, str], inherit: list[str], seconds: float) -> wire.Answer:
        """Run a short command of the server's own, which is safe to repeat. It has no sandbox, and leaves no record."""
        return asking.ask(argv, {**variables(inherit), **env}, "/", seconds)

    def cancel(self, execution_id: str) -> None:
        os.makedirs(self._folder(execution_id), exist_ok=True)
        # Empty, so that the job which has filled the disk can be stopped.
        with open(f"{self._folder(execution_id)}/cancel", "w") as file:
            os.fsync(file.fileno())

    def verify(self, stage: str) -> list[str]:
        """Hash every declared file of a stage again, and name those that differ, as tree/path."""
        records = glob.glob(f"{glob.escape(self._data_dir)}/stages/{stage}/trees/*.json")
        names = sorted(os.path.basename(path)[: -len(".json")] for path in records)
        return [path for name in names for path in Copy(self._data_dir, stage, name).verify()][:10]

    def discard(self, stage: str, execution_ids: list[str]) -> None:
        """Free the space of work that the server has collected. The claim stays, so nothing can run again."""
        remove(f"{self._data_dir}/stages/{stage}")
        self.clear(execution_ids)

    def clear(self, execution_ids: list[str]) -> None:
        """Like `discard`, for Executions alone."""
        for folder in filter(os.path.isdir, map(self._folder, execution_ids)):
            for name in set(os.listdir(folder)) - CLAIM:
                remove(f"{folder}/{name}")

    def holdings(self) -> wire.Holdings:
        """What `discard` could free, whether or not the work has ended."""
        held = wire.Holdings(stages={}, executions={})
        for kind, sizes, kept in (("stages", held["stages"], set()), ("executions", held["executions"], CLAIM)):
            for folder in glob.glob(f"{glob.escape(self._data_dir)}/{kind}/*"):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    if names := set(os.listdir(folder)) - kept:
                        sizes[os.path.basename(folder)] = sum(size_of(f"{folder}/{name}") for name in names)
        return held

    def fingerprint(self, path: str, known: wire.Fingerprint | None = None) -> wire.Fingerprint:
        """Hash a file, or every file in a folder. Links to files are followed, as model caches are made of them."""
        files = {} if os.path.isdir(path) else {"": path}
        for folder, _, names in os.walk(path):
            files.update((os.path.relpath(f"{folder}/{name}", path), f"{folder}/{name}") for name in names)
            if len(files) > MAX_INPUT_FILES:
                raise OSError(f"it holds more than {MAX_INPUT_FILES:,} files")
        signature = hashlib.sha256()
        for name in sorted(files):
            if not os.path.isfile(files[name]):
                raise OSError(f"{files[name]} is missing, or is not a regular file")
            status = os.stat(files[name])
            signature.update(json.dumps([name, status.st_size, status.st_mtime_ns, status.st_ctime_ns]).encode())
        if known and known["signature"] == signature.hexdigest():
            return known
        by_name = {name: hash_file(files[name]) for name in sorted(files)}
        sha256 = by_name.get("") or hashlib.sha256(json.dumps(by_name).encode()).hexdigest()
        return wire.Fingerprint(sha256=sha256, signature=signature.hexdigest())

    def hashes(self, root: str, names: list[str], max_size: int) -> wire.Files:
        return hashes.describe(root, names, max_size)

    def changed_files(self, root: str, files: wire.Files, seconds: float) -> dict[str, float | None]:
        return hashes.changed(root, files, seconds)

    def input_print(self, path: str) -> wire.InputPrint:
        return hashes.of_input(path)

    def find_outputs(self, root: str, search: wire.OutputSearch) -> wire.Matches:
        return outputs.find(root, search)

    def link_surroundings(self, source: str, copy: str, given: wire.Surroundings) -> None:
        surroundings.link(source, copy, given)

    def interpreter(self, candidates: list[str], cwd: str) -> wire.Interpreter | None:
        from .packages import interpreter

        return interpreter(candidates, cwd)

    def listing(self, root: str, path: str, without: str = "") -> wire.Listing:
        return transfer.listing(root, path, without)

    def walk(self, root: str, path: str, without: str = "") -> tuple[dict[str, int], list[str]]:
        return transfer.walk(root, path, without.__eq__)

    def compare(self, root: str, files: wire.Files) -> wire.Comparison:
        return transfer.compare(root, files)

    def send(self, root: str, files: wire.Files) -> wire.Parcel:
        return transfer.send(root, files)

    def receive(self, root: str, files: wire.Files, keep: list[str], parcel: wire.Parcel) -> list[str]:
        return transfer.receive(root, files, parcel, keep)

    def packages(self, prefix: str) -> list[wire.Package]:
        from .packages import installed

        return installed(prefix)

    def erase(self, path: str) -> None:
        """Delete a workspace, an environment or the package cache."""
        folders = (wire.workspace_path(self._data_dir, ""), f"{wire.environments_path(self._data_dir)}/")
        if os.path.normpath(path) != path or not path.startswith(folders):
            raise OSError(f"{path} is neither a workspace nor an environment of this Runner")
        remove(path)

    def _folder(self, execution_id: str) -> str:
        return f"{self._data_dir}/executions/{execution_id}"
