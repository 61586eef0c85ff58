"""NVIDIA's GPUs and MIG instances, as nvidia-smi reports them and as CUDA selects them."""

from __future__ import annotations

import csv
import os
import re
import subprocess
import sys
from typing import NamedTuple, Sequence

from .wire import Gpu

CUDA_DEVICE = "/dev/nvidia-uvm"
WSL_DEVICE = "/dev/dxg"  # where this exists, the other never does
_START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
_CARD_LINE = re.compile(r"GPU [0-9]+: .*\(UUID: (\S+)\)")
_INSTANCE_LINE = re.compile(r"\s+MIG (\S+)\s+Device\s+([0-9]+): \(UUID: (\S+)\)")


class _Card(NamedTuple):
    whole: Gpu
    instances: dict[str, Gpu] | None  # by "GPU instance id/compute instance id"; None unless MIG is on

    def units(self) -> list[Gpu]:
        return [self.whole] if self.instances is None else list(self.instances.values())


def gpus() -> list[Gpu]:
    """The units to allocate: whole cards and MIG instances, less any that our own CUDA_VISIBLE_DEVICES withholds."""
    cards, visible = _cards(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [unit for card in cards for unit in card.units()]
    found: dict[int, Gpu] = {}
    for selector in visible.split(","):
        if (selected := _select(selector.strip(), cards)) is None:
            break  # as CUDA does at an invalid one
        found.update((unit["index"], unit) for unit in selected)
    return list(found.values())


def usable_together(units: Sequence[Gpu], count: int) -> list[Gpu]:
    """The units that can serve a request for `count`. A CUDA process sees only one MIG instance."""
    return [unit for unit in units if count <= 1 or not unit["uuid"].startswith("MIG-")]


def visible_devices(units: Sequence[Gpu]) -> str:
    return ",".join(unit["uuid"] if unit.get("by_uuid") else str(unit["index"]) for unit in units)


def make_device_files() -> None:
    """Have the driver's device files made. CUDA does that on first use by a setuid helper, which a sandbox forbids."""
    # Some distributions do not ship the helper. There, starting CUDA once may still do it.
    for argv in (["nvidia-smi", "-L"], ["nvidia-modprobe", "-u", "-c=0"], [sys.executable, "-I", "-c", _START_CUDA]):
        if not (os.path.exists(CUDA_DEVICE) or os.path.exists(WSL_DEVICE)):
            _output(argv)


def query(option: str, columns: int, seconds: float = 20) -> list[list[str]]:
    lines = _output(["nvidia-smi", option, "--format=csv,noheader,nounits"], seconds).splitlines()
    return [row for row in csv.reader(lines, skipinitialspace=True) if len(row) == columns]


def _cards() -> list[_Card]:
    option = "--query-gpu=index,uuid,name,memory.total"
    # A driver from before MIG refuses the whole query.
    rows = query(f"{option},mig.mode.current", 5) or [[*row, ""] for row in query(option, 4)]
    rows = [row for row in rows if row[0].isdigit()]
    has_mig = any(row[4] == "Enabled" for row in rows)
    listing = _output(["nvidia-smi", "-L"]) if has_mig else ""
    cards = []
    for index, uuid, name, mib, mode in rows:
        card = Gpu(index=int(index), uuid=uuid, name=name, memory_bytes=_bytes(mib))
        if has_mig:  # CUDA then numbers the devices in another way than nvidia-smi
            card["by_uuid"] = True
        cards.append(_Card(card, _instances(card, listing) if mode == "Enabled" else None))
    return cards


def _instances(card: Gpu, listing: str) -> dict[str, Gpu]:
    details, found, parent = _instance_details(card["uuid"]), {}, ""
    for line in listing.splitlines():
        if heading := _CARD_LINE.match(line):
            parent = heading[1]
        elif parent == card["uuid"] and (instance := _INSTANCE_LINE.match(line)):
            profile, number, uuid = instance.groups()
            ids, mib = details.get(number, (number, ""))
            index, name = 100 * (card["index"] + 1) + int(number), f"{card['name']} MIG {profile}"
            found[ids] = Gpu(index=index, uuid=uuid, name=name, memory_bytes=_bytes(mib), by_uuid=True)
    return found


def _instance_details(uuid: str) -> dict[str, tuple[str, str]]:
    """By their numbers on a card, the ids and the MiB of its MIG instances."""
    from xml.etree import ElementTree

    try:
        report = ElementTree.fromstring(_output(["nvidia-smi", "-q", "-x", "-i", uuid]))
    except ElementTree.ParseError:
        return {}
    return {
        one.findtext("index", ""): (
            f"{one.findtext('gpu_instance_id')}/{one.findtext('compute_instance_id')}",
            one.findtext("fb_memory_usage/total", "").partition(" ")[0],
        )
        for one in report.iter("mig_device")
    }


def _select(selector: str, cards: Sequence[_Card]) -> list[Gpu] | None:
    """The units that one entry of CUDA_VISIBLE_DEVICES names, or None if it is invalid or ambiguous."""
    if re.fullmatch("[0-9]+", selector):
        matches = [card.units() for card in cards if card.whole["index"] == int(selector)]
    elif selector.startswith("GPU-"):
        matches = [card.units() for card in cards if card.whole["uuid"].startswith(selector)]
    elif by_ids := re.fullmatch("MIG-(GPU-[^/]+)/([0-9]+/[0-9]+)", selector):
        on_card = [card.instances or {} for card in cards if card.whole["uuid"].startswith(by_ids[1])]
        matches = [[instances[by_ids[2]]] for instances in on_card if by_ids[2] in instances]
    elif selector.startswith("MIG-"):
        matches = [[unit] for card in cards for unit in card.units() if unit["uuid"].startswith(selector)]
    else:
        return None
    return matches[0] if len(matches) == 1 else None


def _bytes(mib: str) -> int | None:
    return int(mib) * 2**20 if mib.isdigit() else None


def _output(argv: list[str], seconds: float = 20) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=seconds).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
