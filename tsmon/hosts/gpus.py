"""Readings of NVIDIA GPUs, and which of them a job uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from tsmon.hosts import proc
from tsmon.hosts.report import Device

_TIMEOUT_SECONDS = 10
_IDLE_SHARE = 0.001  # of its memory: an idle GPU shows a few MiB, and any process on it takes hundreds
_DEVICE_FILE = re.compile(r"/dev/nvidia([0-9]+)")
_LISTED = re.compile(r"(?m)^(?:GPU ([0-9]+):|\s+MIG ).*\(UUID: (\S+)\)")


def used_by(pids: Collection[int], devices: Sequence[Device]) -> tuple[Device, ...]:
    """The devices that these processes use, each with those of them that use it."""
    listed = {pid for device in devices for pid in device.pids}
    # In a container, the driver lists the host's pids or none. What a process may use must do instead.
    unlisted = {pid: _visible(pid, devices) for pid in pids} if devices and listed.isdisjoint(pids) else {}
    used = []
    for device in devices:
        inferred = [pid for pid, visible in unlisted.items() if device in visible]
        if own := sorted({*inferred, *set(device.pids).intersection(pids)}):
            used.append(device._replace(uuid="", pids=tuple(own)))
    return tuple(dict.fromkeys(used))  # instances that show no figures are alike


def _visible(pid: int, devices: Sequence[Device]) -> list[Device]:
    """The busy devices that this process may use. In doubt none, as they may be another job's."""
    files = proc.open_files(pid).values()
    if "/dev/nvidia-uvm" not in files:  # it has not started CUDA
        return []
    value, order, job = proc.variables(pid, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "SLURM_JOB_ID")
    minors = {int(match[1]) for match in map(_DEVICE_FILE.fullmatch, files) if match}
    found = _accessible(devices, minors, in_job=job is not None)
    if value is not None:
        names = [name.strip() for name in value.split(",") if name.strip() not in ("", "-1")]
        prefixes = tuple(name for name in names if name.startswith(("GPU-", "MIG-")))
        by_uuid = [device for device in devices if device.uuid.startswith(prefixes)]
        numbers = [] if len(by_uuid) == len(names) else _cuda_numbers(found, names, order)
        found = [device for device in devices if device in by_uuid or device.number in numbers]
    return [device for device in found if device.pids] or [one for one in found if not _is_idle(one)]


def _is_idle(device: Device) -> bool:
    return device.memory_used is not None and device.memory_used < (device.memory_total or 0) * _IDLE_SHARE


def _accessible(devices: Sequence[Device], minors: Collection[int], in_job: bool) -> list[Device]:
    """Slurm may confine a job to some GPUs. CUDA opens the device files of only those."""
    if minors and all(device.minor is not None for device in devices):
        return [device for device in devices if device.minor in minors]
    has_all = len({device.number for device in devices}) <= max(len(minors), 1)
    return list(devices) if has_all or not in_job else []


def _cuda_numbers(accessible: Sequence[Device], names: Sequence[str], order: str | None) -> list[int]:
    """The driver's numbers of the GPUs that CUDA_VISIBLE_DEVICES names. CUDA counts the accessible ones."""
    numbers = sorted({device.number for device in accessible})
    if len(numbers) <= len(names):
        return numbers
    if order != "PCI_BUS_ID" and len({device.memory_total for device in accessible}) > 1:
        return []  # of different models, CUDA puts the fastest first
    return [number for index, number in enumerate(numbers) if str(index) in names]


class Nvml:
    """Reads this machine's GPUs through nvidia-ml-py."""

    def __init__(self) -> None:
        self._library: Any = None

    def devices(self) -> list[Device] | None:
        """None where there is no driver."""
        if self._library is None:
            import pynvml  # slow to import

            try:
                pynvml.nvmlInit()
            except pynvml.NVMLError:
                return None
            self._library = pynvml
        library = self._library
        numbers = range(self._call(library.nvmlDeviceGetCount) or 0)
        handles = {number: self._call(library.nvmlDeviceGetHandleByIndex, number) for number in numbers}
        return [one for number, gpu in handles.items() if gpu is not None for one in self._parts(number, gpu)]

    def _parts(self, number: int, gpu: object) -> list[Device]:
        """Under MIG its instances, as the figures of the whole need privileges. Else the GPU itself."""
        library = self._library
        slots = range(self._call(library.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
        handles = (self._call(library.nvmlDeviceGetMigDeviceHandleByIndex, gpu, slot) for slot in slots)
        instances = [handle for handle in handles if handle is not None]
        minor = self._call(library.nvmlDeviceGetMinorNumber, gpu)
        return [self._device(number, minor, handle) for handle in instances or [gpu]]

    def _device(self, number: int, minor: int | None, handle: object) -> Device:
        library = self._library
        rates = self._call(library.nvmlDeviceGetUtilizationRates, handle)
        # Version 2 leaves out what the driver reserves, as nvidia-smi does. Drivers before 510 lack it.
        memory = self._call(library.nvmlDeviceGetMemoryInfo, handle, library.nvmlMemory_v2)
        memory = memory or self._call(library.nvmlDeviceGetMemoryInfo, handle)
        processes = self._call(library.nvmlDeviceGetComputeRunningProcesses, handle) or ()
        return Device(
            number,
            self._call(library.nvmlDeviceGetUUID, handle) or "",
            rates.gpu if rates else None,
            memory.used if memory else None,
            memory.total if memory else None,
            tuple(process.pid for process in processes),
            minor,
        )

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """None for what is refused: MIG has no utilisation, and Slurm hides the GPUs of other jobs."""
        try:
            return function(*arguments)
        except self._library.NVMLError:
            return None


def from_nvidia_smi() -> list[Device] | None:
    """None where there is no driver. For a server, on which nvidia-ml-py is not installed."""
    gpus = _query("--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total", 5)
    if gpus is None:
        return None
    processes = _query("--query-compute-apps=gpu_uuid,pid", 2) or []
    devices = {}
    for number, uuid, *figures in gpus:
        percent, used, total = (int(text) if text.isdecimal() else None for text in figures)  # or [N/A]
        pids = tuple(int(pid) for its_gpu, pid in processes if its_gpu == uuid and pid.isdecimal())
        if number.isdecimal():
            devices[number] = Device(
                int(number), uuid, percent, used and used << 20, total and total << 20, pids
            )
    return [*devices.values(), *_mig_instances(devices)]


def _mig_instances(gpus: Mapping[str, Device]) -> Iterator[Device]:
    """Where a GPU refuses its figures, its instances still tell which GPU a job was given."""
    refusing, gpu = {number: gpu for number, gpu in gpus.items() if gpu.memory_used is None}, None
    for number, uuid in _LISTED.findall(_nvidia_smi("-L") or "") if refusing else ():
        if number:
            gpu = refusing.get(number)
        elif gpu:
            yield gpu._replace(uuid=uuid, pids=())


def _query(query: str, columns: int) -> list[list[str]] | None:
    if (output := _nvidia_smi(query, "--format=csv,noheader,nounits")) is None:
        return None
    rows = ([field.strip() for field in line.split(",")] for line in output.splitlines())
    return [row for row in rows if len(row) == columns]


def _nvidia_smi(*arguments: str) -> str | None:
    import subprocess  # slow to import, and only a server needs it

    try:
        return subprocess.run(
            ["nvidia-smi", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            encoding="utf-8",
            errors="replace",
        ).stdout
    except subprocess.TimeoutExpired:
        return ""
    except OSError:
        return None
