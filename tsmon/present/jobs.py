"""How a run's job is put into words."""

from __future__ import annotations

from tsmon.charts.spec import Line
from tsmon.model.job import Gpu, Job
from tsmon.present.lines import ACCENT, dim, fit, gap, join, text
from tsmon.text import byte_size, duration

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇", "_.-=+*#"


def handle(job: Job) -> str:
    """What to give to `scancel` or `kill`."""
    return f"job {job.id}" if job.id else f"pid {job.pid}" if job.pid else ""


def fields(job: Job) -> list[tuple[str, Line]]:
    """Labels and values of all that is known, but for the GPUs."""
    waiting = f"{job.state} ({job.reason})" if job.reason else job.state
    left = None if job.time_left_seconds is None else f"in {duration(job.time_left_seconds)}"
    cpu = None if job.cpu_percent is None else f"CPU {job.cpu_percent:.0f}%"
    rows = {
        job.scheduler or "job": (job.id, waiting),
        "limit": (left,),
        "pid" if job.pid else "host": (job.pid and str(job.pid), job.host),
        "uses": (cpu, job.memory and byte_size(job.memory)),
    }
    lines = (
        (label, join((text(part) for part in parts if part), dim(" · "))) for label, parts in rows.items()
    )
    return [(label, line) for label, line in lines if line]


def gpu_line(gpu: Gpu, width: int, ascii: bool) -> Line:
    """Utilisation and memory, each with its recent past on a scale from nothing to full."""
    busy = "–" if gpu.utilization is None else f"{gpu.utilization:.0f}%"
    used = "–" if gpu.memory_used is None else f"{gpu.memory_used / 2**30:.0f}"
    memory = f"{used}/{gpu.memory_total / 2**30:.0f} GiB" if gpu.memory_total else used
    cells = min((width - 18) // 2, 16)
    shares = [value / gpu.memory_total for value in gpu.recent_memory] if gpu.memory_total else []
    return (
        fit(text(busy), 4, right=True)
        + _bars([value / 100 for value in gpu.recent_utilization], cells, ascii)
        + fit(text(memory), 12, right=True)
        + _bars(shares, cells, ascii)
    )


def _bars(shares: list[float], cells: int, ascii: bool) -> Line:
    if cells < 2:
        return ()
    bars = _ASCII_BARS if ascii else _BARS
    drawn = "".join(bars[min(max(int(share * len(bars)), 0), len(bars) - 1)] for share in shares[-cells:])
    return gap(1) + fit(text(drawn, ACCENT), cells)
