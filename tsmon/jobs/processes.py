"""The Python processes of a host. This also runs on ssh servers: standard library of Python 3.8 only."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tsmon.jobs import proc
from tsmon.jobs.console_logs import console_logs
from tsmon.jobs.report import Process, Usage
from tsmon.sources.listing import checkpoint_owner

SECOND_READING_SECONDS = 0.5  # so that a single command can tell a working process from an idle one

_EARLY = 0.9  # of an interval, after which a reading is as good as due
_YOUNG_SECONDS = 600  # a job imports torch, makes its directory and starts W&B some time after its start
_MAX_PROCESSES = 1000  # that are reported; a report must fit in one message
_MAX_ARGUMENTS = 1000
_MAX_CHECKPOINTS = 256  # a script that averages or evaluates them may be given all of a run's
_MAX_DIRECTORIES = 4
_LONGEST_PATH = 1024
_IDLE_PERCENT = 0.5  # the helper threads of a deadlocked process still use up to 0.4%

_PYTHON = re.compile(r"(python|pypy)[0-9.]*[a-z]?( \(deleted\))?")
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate([.-].*)?|deepspeed(\..*)?")
# These name a run's directory or share its log, and may outlive its training.
_BYSTANDER = re.compile(
    r"tensorboard(\..*)?|wandb(\..*)?|multiprocessing\.(resource|fork).*|.*compile_worker.*"
)
_OUTPUT_DIR = re.compile(r"[-+]*(\w+\.)*output[_-]dir")
_MODEL_WORD = re.compile(r"(?i)checkpoint|ckpt|resume|model|adapter|lora|weights")
_SEPARATORS = re.compile(r"""[\s=,:;'"()\[\]{}]+""")  # around a path in a list, in JSON or in `python -c`


class _Reading(NamedTuple):
    usage: Usage
    taken: float  # by the monotonic clock, as is `idle_since`
    cpu_ticks: int
    idle_since: float | None


class ProcessTable:
    """Each process is looked at once, when it appears, so a scan costs little. Not thread-safe."""

    def __init__(self) -> None:
        self._known: dict[int, Process] = {}
        self._others: set[int] = set()
        self._new: set[int] = set()  # at the last scan; a fork may have become Python since
        self._readers: dict[str, int] | None = None
        self._readings: dict[tuple[int, int], _Reading] = {}

    def listing(self, wanted: Collection[int]) -> tuple[Process, ...]:
        ranked = sorted(
            self._known.values(), key=lambda one: (one.pid not in wanted, not one.paths, not one.may_train)
        )
        return tuple(sorted(ranked[:_MAX_PROCESSES]))

    def is_listed(self, pid: int) -> bool:
        return pid in self._known

    def has_ended(self, pid: int) -> bool:
        """Whether a listed process has."""
        known = self._known.get(pid)
        if known is None:
            return False
        now = proc.stat(pid)
        return now is None or now.start_ticks != known.start_ticks

    def scan(self, wanted: Collection[int] = (), afresh: bool = True) -> None:
        """Take in the processes that are new, and drop those that have ended."""
        present = proc.pids()
        for pid in list(self._known):
            # Only a closer look shows a zombie or a reused pid.
            if (pid in wanted or pid not in present or self._known[pid].may_train) and self.has_ended(pid):
                del self._known[pid]
        self._others &= present
        new = present - self._others - self._known.keys()
        self._others |= new
        self._look_at(new | (self._new & self._others), afresh)
        self._new = new

    def refresh_all(self) -> None:
        self._look_at({*self._known, *self._others}, afresh=True)

    def refresh_young(self, among: Collection[int] | None, now: float) -> None:
        young = {pid for pid, one in self._known.items() if now - one.started < _YOUNG_SECONDS}
        self._look_at(young if among is None else young.intersection(among), afresh=False)

    def usage(self, pids: Collection[int], interval: float) -> tuple[Usage, ...]:
        """Each process is read every `interval` seconds, but soon after its first reading."""
        # The monotonic clock stands still while the machine sleeps, as the processes do.
        now, before, self._readings = time.monotonic(), self._readings, {}
        for pid in sorted(pids):
            if (stat := proc.stat(pid)) is None:
                continue
            last = before.get(key := (pid, stat.start_ticks))
            wait = SECOND_READING_SECONDS if last and last.usage.cpu_percent is None else interval
            is_recent = last and now - last.taken < wait * _EARLY
            self._readings[key] = last if last and is_recent else _next_reading(pid, stat, last, now)
        return tuple(reading.usage for reading in self._readings.values())

    def _look_at(self, pids: Collection[int], afresh: bool) -> None:
        """`afresh`: also look again at which process reads each pipe, which takes a look at them all."""
        self._readers = None if afresh else self._readers
        for pid in pids:
            if pid == os.getpid() or not _is_python(pid):
                continue
            process = self._describe(pid)
            # One that ends while it is read is half described, so what was known stays.
            if process and (stat := proc.stat(pid)) and stat.start_ticks == process.start_ticks:
                self._known[pid] = process
                self._others.discard(pid)

    def _describe(self, pid: int) -> Process | None:
        stat, arguments = proc.stat(pid), proc.read(pid, "cmdline").split("\0")[:_MAX_ARGUMENTS]
        program = _program(arguments)
        if not stat or not arguments[0] or stat.name == "pt_data_worker" or program == "tsmon":
            return None
        earlier = self._known.get(pid)
        if not earlier or earlier.start_ticks != stat.start_ticks:
            earlier = Process(pid, stat.start_ticks, round(proc.start_time(stat.start_ticks), 2), "python")
        uids, inner = proc.status(pid, "Uid", "NSpid")
        rank, slurm_id = (value if (value or "").isdecimal() else None for value in _job_variables(pid))
        maps, cwd = proc.read(pid, "maps"), proc.link(pid, "cwd")
        uses_torch, is_launcher = earlier.uses_torch or "/libtorch" in maps, _LAUNCHER.fullmatch(program)
        # Only likely arguments of other programs are looked up, as any may lead into a mount that hangs.
        values = list(_values(arguments[1:]))
        models = [one for name, one in values if uses_torch or is_launcher or _MODEL_WORD.search(name + one)]
        paths = _checkpoints_in_use(pid, cwd, models, maps)
        is_own = uids[:1] == [str(os.getuid())]
        if not cwd or _BYSTANDER.fullmatch(program):  # another user's working directory is hidden
            return earlier._replace(role="other", is_own=is_own, paths=paths) if paths else None
        values = [pair for pair in values if uses_torch or _OUTPUT_DIR.fullmatch(pair[0])]
        output_dir, directories = _named_directories(pid, values)
        return earlier._replace(
            role="launcher" if is_launcher else "python",
            parent=stat.parent,
            inner_pid=int(inner[-1]) if inner else pid,
            is_own=is_own,
            rank=int(rank) if rank else None,
            slurm_id=slurm_id,
            script=self._batch_script(stat) if slurm_id else None,
            uses_torch=uses_torch,
            resumes=any("resume" in argument.partition("=")[0] for argument in arguments[2:]),
            cwd=cwd[:_LONGEST_PATH],
            output_dir=output_dir,
            directories=directories,
            logs=earlier.logs or console_logs(pid, earlier.started, self._pipe_readers),
            paths=paths,
        )

    def _batch_script(self, stat: proc.Stat) -> int | None:
        while parent := proc.stat(pid := stat.parent):
            if parent.name == "slurm_script":
                started = round(proc.start_time(parent.start_ticks), 2)
                self._known.setdefault(pid, Process(pid, parent.start_ticks, started, "script"))
                self._others.discard(pid)
                return pid
            stat = parent
        return None

    def _pipe_readers(self) -> Mapping[str, int]:
        if self._readers is None:
            self._readers = {proc.link(pid, "fd/0"): pid for pid in sorted(proc.pids(), reverse=True)}
        return self._readers


def _next_reading(pid: int, stat: proc.Stat, last: _Reading | None, now: float) -> _Reading:
    megabytes = stat.memory >> 20 << 20  # rounded, like the other figures, so that small changes send nothing
    usage, idle_since = Usage(pid, stat.state if stat.state in "TD" else "", megabytes), None
    if last:
        percent = 100 * (stat.cpu_ticks - last.cpu_ticks) / proc.TICKS / (now - last.taken)
        usage = usage._replace(cpu_percent=float(round(percent)))
        if percent < _IDLE_PERCENT:
            idle_since = last.idle_since or last.taken
            usage = usage._replace(idle_since=round(time.time() - now + idle_since))
    return _Reading(usage, now, stat.cpu_ticks, idle_since)


def _is_python(pid: int) -> bool:
    program = proc.link(pid, "exe") or proc.read(pid, "cmdline").partition("\0")[0]  # if it is another user's
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def _checkpoints_in_use(pid: int, cwd: str, arguments: Sequence[str], maps: str) -> tuple[str, ...]:
    """The checkpoint directories that it names, reads or works in. A name that leads nowhere is dropped."""
    pieces = [one for argument in arguments for one in _SEPARATORS.split(argument) if "checkpoint" in one]
    names = [name for name in dict.fromkeys([*arguments, *pieces]) if 0 < len(name) <= _LONGEST_PATH]
    # Hydra changes the working directory, and PWD still tells where the command was typed.
    bases = dict.fromkeys([cwd, proc.variables(pid, "PWD")[0] or cwd]) if names else ()
    named = [path for name in names for base in bases if os.path.isabs(path := os.path.join(base, name))]
    mapped = [line[line.find("/") :] for line in maps.split("\n") if "checkpoint" in line]
    used = [*map(os.path.realpath, named), *named, cwd, *proc.open_files(pid).values(), *mapped]
    folders = dict.fromkeys(filter(None, map(_enclosing_checkpoint, used)))
    found = dict.fromkeys(os.path.realpath(folder) for folder in folders if os.path.isdir(folder))
    return tuple(found)[:_MAX_CHECKPOINTS]


def _enclosing_checkpoint(path: str) -> str | None:
    while "checkpoint" in path:
        if checkpoint_owner(path):
            return path
        path = os.path.dirname(path)
    return None


def _job_variables(pid: int) -> list[str | None]:
    return [value and value[:18] for value in proc.variables(pid, "RANK", "SLURM_JOB_ID")]


def _program(arguments: Sequence[str]) -> str:
    """The script, or the module, that an interpreter was given."""
    for index, argument in enumerate(arguments[1:], 1):
        if arguments[index - 1] == "-c":
            module = re.match(r"from (\S+) import", argument)
            return module[1] if module else ""
        if not argument.startswith("-") and arguments[index - 1] not in ("-W", "-X"):
            folder, name = os.path.split(argument)
            return os.path.basename(folder) if name == "__main__.py" else name
    return ""


def _named_directories(pid: int, values: Sequence[tuple[str, str]]) -> tuple[str | None, tuple[str, ...]]:
    """Its `output_dir`, and other directories. An argument that names none is dropped: it may be secret."""
    cwd, output_dir, others = proc.link(pid, "cwd"), None, []
    contained = proc.link(pid, "ns/mnt") != proc.link(os.getpid(), "ns/mnt")
    for name, value in values:
        if not cwd or not value or len(value) > _LONGEST_PATH:
            continue
        path = os.path.join(cwd, value)
        if contained and not proc.is_same_file(f"/proc/{pid}/root{path}", path):
            continue
        if _OUTPUT_DIR.fullmatch(name):
            output_dir = os.path.realpath(path)
        elif os.path.isdir(path):
            others.append(os.path.realpath(path))
    return output_dir, tuple(dict.fromkeys(others))[:_MAX_DIRECTORIES]


def _values(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each value with the name before it, from `--name value` and `name=value`."""
    for before, argument in zip(["", *arguments], arguments):  # noqa: B905 (Python 3.8 has no `strict`)
        name, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            yield before, argument
        if equals:
            yield name, value
