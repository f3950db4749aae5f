"""Writes a workload with the W&B SDK, offline. Runs in LEET's environment, where the SDK is.

    python -m bench.wandb_file SIZE WORKLOAD_DIRECTORY TARGET

The live run is logged to a later end and then cut back. The pieces cut off go to `TARGET/later/`,
one a spike; appending them in order is what a training process would do.
"""

from __future__ import annotations

import struct
import sys
import time
from itertools import pairwise
from pathlib import Path

import wandb
from wandb.proto.wandb_internal_pb2 import Record

from bench.event_file import tagged
from bench.live import SPIKES, LiveRun
from bench.workloads import State, Workload

_BLOCK, _HEADER = 32768, 7  # a .wandb file is a LevelDB log: blocks of fragments, each with a header
_WHOLE, _LAST = 1, 4  # the kinds of fragment that end a record


def log_run(target: Path, name: str, state: State) -> None:
    settings = wandb.Settings(
        console="off", silent=True, disable_git=True, x_disable_stats=True, x_disable_meta=True
    )
    config = {key: value for key, value in state.items() if isinstance(value, int | float)}
    with wandb.init(dir=target, id=name, name=name, project="bench", config=config, settings=settings) as run:
        run.define_metric("train/global_step")
        run.define_metric("*", step_metric="train/global_step")
        for row in state["log_history"]:
            run.log({**tagged(row), "train/global_step": row["step"]})


def row_ends(log: bytes) -> list[int]:
    ends, offset, record = [], _HEADER, b""
    while offset + _HEADER <= len(log):
        if (room := _BLOCK - offset % _BLOCK) < _HEADER:
            offset += room
            continue
        _, size, kind = struct.unpack_from("<IHB", log, offset)
        offset += _HEADER + size
        record += log[offset - size : offset]
        if kind in (_WHOLE, _LAST):
            if Record.FromString(record).HasField("history"):
                ends.append(offset)
            record = b""
    return ends


def write(workload: Workload, target: Path) -> None:
    *ended, name = workload.names
    for other in ended:
        log_run(target, other, workload.state(other))
    state, live = workload.state(name), LiveRun(workload.runs / name)
    state["log_history"] += [row for _ in range(SPIKES) for row in live.evaluated_spike()]
    time.sleep(1)  # LEET opens on the newest run, by a name that holds whole seconds
    log_run(target, name, state)

    (path,) = target.glob(f"wandb/offline-*/run-{name}.wandb")
    log = path.read_bytes()
    cuts = row_ends(log)[-2 * SPIKES - 1 :: 2]
    path.write_bytes(log[: cuts[0]])
    (target / "later").mkdir()
    for number, (start, end) in enumerate(pairwise(cuts)):
        (target / "later" / f"{number:02d}").write_bytes(log[start:end])


if __name__ == "__main__":
    write(Workload(sys.argv[1], Path(sys.argv[2])), Path(sys.argv[3]))
