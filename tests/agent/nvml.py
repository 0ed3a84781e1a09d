"""A stand-in for NVML, for agents in this process."""

from types import SimpleNamespace

import pynvml


def play_nvml(monkeypatch, device_directory, minors):
    """`minors` has each GPU's bus, in NVML's order, and its minor number. None is a lost GPU."""
    buses = list(minors)

    def handle(number):
        if buses[number] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return buses[number]

    def memory(bus):
        if bus == 0xC1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(total=80 * 2**30)

    library = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(buses),
        "nvmlDeviceGetHandleByIndex": handle,
        "nvmlDeviceGetUUID": lambda bus: f"GPU-{bus:x}",
        "nvmlDeviceGetName": lambda bus: "H100",
        "nvmlDeviceGetPciInfo": lambda bus: SimpleNamespace(domain=0, bus=bus, device=0),
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetMinorNumber": minors.__getitem__,
    }
    monkeypatch.setattr("ganger_agent.host.gpus._has_driver", lambda: True)
    monkeypatch.setattr("ganger_agent.host.gpus.DEVICE_DIRECTORY", device_directory)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, function in library.items():
        monkeypatch.setattr(pynvml, name, function)
