"""The GPU probe, against a stand-in for nvidia-smi that prints in the real one's formats."""

import fcntl
import os

import pytest

from apps.errors import Invalid
from apps.runners import transport
from apps.runners.daemon import nvidia
from apps.runners.daemon.execution.run import Run
from apps.runners.running import placement
from tests import sample

FIRST, SECOND, SPLIT = "GPU-8932f937-d72c", "GPU-89ff0000-aaaa", "GPU-cccc0000-bbbb"
CARDS = f"0, {FIRST}, A100, 81920, Disabled\n1, {SECOND}, L4, 23034, [N/A]\n"
INSTANCE = (
    "<mig_device><index>{}</index><gpu_instance_id>{}</gpu_instance_id><compute_instance_id>0</compute_instance_id>"
    "<fb_memory_usage><total>{} MiB</total></fb_memory_usage></mig_device>"
)
WITH_MIG = {
    "cards": f"{CARDS}2, {SPLIT}, H100, 81559, Enabled\n3, GPU-dddd, H100, 81559, Enabled\n",
    "listing": (
        f"GPU 0: A100 (UUID: {FIRST})\nGPU 1: L4 (UUID: {SECOND})\nGPU 2: H100 (UUID: {SPLIT})\n"
        "  MIG 3g.40gb     Device  0: (UUID: MIG-11aa)\n  MIG 1g.10gb     Device  1: (UUID: MIG-22bb)\n"
        "GPU 3: H100 (UUID: GPU-dddd)\n"
    ),
    "report": f"<gpu>{INSTANCE.format(0, 2, 40448)}{INSTANCE.format(1, 9, 9984)}</gpu>",
}
NVIDIA_SMI = """#!/bin/sh
cd "${0%/*}"
case "$1" in --query-gpu=*) cat cards ;; -L) cat listing ;; -q) cat report ;; esac
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    programs = {"nvidia-smi": NVIDIA_SMI, "nvidia-modprobe": f'#!/bin/sh\necho "$@" >> {tmp_path}/uvm\n'}
    sample.write(tmp_path, {**programs, "cards": CARDS})
    for name in programs:
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia, "CUDA_DEVICE", str(tmp_path / "uvm"))
    monkeypatch.setattr(nvidia, "WSL_DEVICE", str(tmp_path / "dxg"))
    monkeypatch.setattr("signal.signal", lambda *_: None)  # a Run takes over SIGTERM
    return tmp_path


def run(folder, name, **needs):
    """What the work of a Run finds: its GPUs, and whether CUDA's device file exists."""
    found = []

    class Work(Run):
        def work(self):
            found.extend([self.gpu_variables()["CUDA_VISIBLE_DEVICES"], (folder / "uvm").exists()])
            return "finished"

    (own := folder / "executions" / name).mkdir(parents=True)
    (own / "cancel").touch()  # so that it cannot wait in the queue
    with (own / "alive").open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        ending = Work(str(folder), str(own), needs, alone=False).execute()
    return found or ending["message"]


@pytest.mark.parametrize(
    ("visible", "offered"),
    [
        ("1, 0", "1,0"),
        ("GPU-8932f937", "0"),
        (f"{SECOND},0", "1,0"),
        ("0,-1,1", "0"),
        ("0,7,1", "0"),
        ("GPU-89", ""),
        ("", ""),
        ("NoDevFiles", ""),
    ],
)
def test_the_runners_own_selectors_mean_what_they_do_to_cuda(driver, monkeypatch, visible, offered):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert nvidia.visible_devices(nvidia.gpus()) == offered


@pytest.mark.parametrize(
    ("visible", "offered"),
    [
        ("MIG-22bb", "MIG-22bb"),
        ("MIG-11,MIG-22bb", "MIG-11aa,MIG-22bb"),
        (f"MIG-{SPLIT}/9/0", "MIG-22bb"),
        (f"MIG-{SPLIT}/1/0,0", ""),
        ("2,0", f"MIG-11aa,MIG-22bb,{FIRST}"),
    ],
)
def test_mig_instances_are_selected_in_both_forms(driver, monkeypatch, visible, offered):
    sample.write(driver, WITH_MIG)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert nvidia.visible_devices(nvidia.gpus()) == offered


def test_a_mig_instance_is_a_unit_that_serves_a_request_for_one_gpu(driver, monkeypatch):
    sample.write(driver, WITH_MIG)
    assert [(gpu["index"], gpu["name"], gpu["memory_bytes"] >> 20) for gpu in nvidia.gpus()[1:]] == [
        (1, "L4", 23034),
        (300, "H100 MIG 3g.40gb", 40448),
        (301, "H100 MIG 1g.10gb", 9984),
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0,1")
    assert run(driver, "one", gpus=1)[0] == "MIG-11aa"
    assert run(driver, "two", gpus=2)[0] == f"{FIRST},{SECOND}"
    assert "it asks for 3 GPUs, and the machine has 2" in run(driver, "three", gpus=3)
    monkeypatch.setattr(transport, "machine", lambda runner: {"cpus": 1, "gpus": nvidia.gpus()})
    monkeypatch.setattr(transport, "name_of", str)
    with pytest.raises(Invalid, match=r"has 2\. MIG instances serve only"):
        placement.needs("local", 0, 3)


def test_cudas_device_file_is_made_once_before_the_first_work_with_a_gpu(driver):
    assert run(driver, "none") == ["", False]
    assert run(driver, "first", gpus=1) == run(driver, "second", gpus=1) == ["0", True]
    assert (driver / "uvm").read_text() == "-u -c=0\n"
