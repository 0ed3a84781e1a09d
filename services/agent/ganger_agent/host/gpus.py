"""Finds NVIDIA GPUs through NVML.

NVML's order need not be CUDA's, nor that of the device files, nor the same after a reboot. So
devices are numbered here by their place on the PCI bus, as CUDA can be told to do.
"""

import contextlib
import ctypes
import json
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from ganger.limits import MAX_GPUS
from ganger.v1.agent_pb2 import Gpu

DEVICE_DIRECTORY = Path("/dev")
NVIDIA_MAJOR = 195

Device = tuple[int, int]
"""A device file's major and minor number."""

log = structlog.get_logger()


@dataclass
class Survey:
    gpus: list[Gpu] = field(default_factory=list)
    """The GPUs that answer, in bus order."""
    devices: dict[int, Device] = field(default_factory=dict)
    """Of each of those, by its index."""
    files: dict[Device, str] = field(default_factory=dict)
    """The path of every GPU's device, whether it answers or not."""
    broken: bool = False
    """The host has a GPU that does not answer."""


def survey_gpus(numbers: Path, boot_id: str, *, ask_driver: bool = True) -> Survey:
    """`numbers` is a file in which each GPU's index lasts until the host restarts."""
    survey = Survey()
    found = _ask_nvml(survey) if ask_driver and _has_driver() else []
    survey.gpus = [gpu for gpu, _ in found]
    survey.broken |= _keep_numbers(survey.gpus, numbers, boot_id)
    # After NVML, which makes any that are missing.
    paths = DEVICE_DIRECTORY.glob("nvidia[0-9]*")
    survey.files = {device: str(path) for path in paths if (device := _device_at(path))}
    for gpu, minor in found:
        if minor is not None:
            path = DEVICE_DIRECTORY / f"nvidia{minor}"
            device = survey.devices[gpu.index] = _device_at(path) or (NVIDIA_MAJOR, minor)
            survey.files[device] = str(path)
    return survey


def _ask_nvml(survey: Survey) -> list[tuple[Gpu, int | None]]:
    """Every device that answers, in bus order, with the number in its file's name."""
    import pynvml as nvml

    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        log.warning("found no GPUs, because NVML does not work", cause=str(error))
        # A laptop may have the library and no GPU.
        survey.broken = any(DEVICE_DIRECTORY.glob("nvidia[0-9]*"))
        return []
    found = []
    for number in range(count):
        try:
            # The count includes devices that are closed to us, or have fallen off the bus.
            handle = nvml.nvmlDeviceGetHandleByIndex(number)
            gpu = Gpu(uuid=nvml.nvmlDeviceGetUUID(handle), model=nvml.nvmlDeviceGetName(handle))
        except nvml.NVMLError as error:
            log.warning("left out a GPU", nvml_index=number, cause=str(error))
            survey.broken = True
            continue
        place, minor = (0, 0, 0), None
        with contextlib.suppress(nvml.NVMLError):
            pci = nvml.nvmlDeviceGetPciInfo(handle)
            place = (pci.domain, pci.bus, pci.device)
        with contextlib.suppress(nvml.NVMLError):  # Some share the host's memory.
            gpu.memory_mib = nvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20
        with contextlib.suppress(nvml.NVMLError):  # Under WSL none has a file of its own.
            minor = nvml.nvmlDeviceGetMinorNumber(handle)
        found.append((place, number, gpu, minor))
    with contextlib.suppress(nvml.NVMLError):
        nvml.nvmlShutdown()
    # A device that is left out keeps its number, so that the others keep theirs.
    numbers = [number for _, number, _, _ in found]
    found.sort(key=lambda entry: entry[:2])
    for number, (_, _, gpu, _) in zip(numbers, found, strict=True):
        gpu.index = number
    return [(gpu, minor) for _, _, gpu, minor in found]


def _keep_numbers(gpus: Sequence[Gpu], path: Path, boot_id: str) -> bool:
    """Tasks hold GPUs by index, so none may shift under them. Returns whether one has gone."""
    known: dict[str, int] = {}
    with contextlib.suppress(OSError, ValueError, KeyError):
        known = json.loads(path.read_text())[boot_id]
    for gpu in gpus:
        if gpu.uuid not in known:
            taken = gpu.index in known.values()
            known[gpu.uuid] = max(known.values()) + 1 if taken else gpu.index
        gpu.index = known[gpu.uuid]
    if gpus:
        with contextlib.suppress(OSError):
            (new := path.with_suffix(".new")).touch(mode=0o600)
            new.write_text(json.dumps({boot_id: known}))
            new.replace(path)
    return len(known) > len(gpus)


def _device_at(path: Path) -> Device | None:
    with contextlib.suppress(OSError):
        if stat.S_ISCHR((found := path.stat()).st_mode):
            return os.major(found.st_rdev), os.minor(found.st_rdev)
    return None


def _has_driver() -> bool:
    """Spares a host without one the time and memory that the bindings take."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def offered_gpus(survey: Survey, visible: str | None, declared: int | None) -> list[Gpu]:
    """The GPUs that the agent's CUDA_VISIBLE_DEVICES allows, cut or filled to `declared`."""
    found = survey.gpus
    gpus = sorted(found if visible is None else _visible(found, visible), key=lambda gpu: gpu.index)
    # A job on a made-up GPU in place of a broken one would fail, or train on the CPU.
    if declared is None or (survey.broken and visible != ""):
        return gpus[:declared]
    # Made-up devices are numbered past the real ones, so that none stands for a hidden one.
    first = max((gpu.index + 1 for gpu in found), default=0)
    return gpus[:declared] + [Gpu(index=first + extra) for extra in range(declared - len(gpus))]


def cuda_names(found: Sequence[Gpu], offered: Sequence[Gpu]) -> dict[int, str]:
    """For a task that can open them all: numbers, which launchers such as DeepSpeed's expect.

    If a device is missing, CUDA numbers the rest differently, and only UUIDs are safe.
    """
    whole = [gpu.index for gpu in found] == list(range(len(found)))
    names = {gpu.index: (not whole and gpu.uuid) or str(gpu.index) for gpu in offered}
    if any(gpu.uuid for gpu in offered):
        return names
    # An admin may resize a node with no real devices to any number of made-up ones.
    return {index: str(index + len(found)) for index in range(MAX_GPUS)} | names


def _visible(found: Sequence[Gpu], visible: str) -> list[Gpu]:
    """As in CUDA, an entry is a number or the start of a UUID, and a bad one ends the list."""
    chosen: list[Gpu] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.isdecimal():
            matches = list(found[int(entry) : int(entry) + 1])
        else:
            matches = [gpu for gpu in found if entry and gpu.uuid.startswith(entry)]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen
