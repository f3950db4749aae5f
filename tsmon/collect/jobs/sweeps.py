"""Which runs' scripts or batch jobs go on, so that `--until-done` waits between two trainings."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping

from tsmon.collect.jobs.run_job import RunJob
from tsmon.collect.jobs.ties import Host


class SweepWait:
    def __init__(self) -> None:
        self.is_wanted = False  # any thread may set it
        self._pids: dict[str, int] = {}  # by run. They are kept after its end, unlike its RunJob
        self._batch_jobs: dict[str, str] = {}  # of the runs whose batch script is out of sight

    @property
    def pids(self) -> tuple[int, ...]:
        return tuple(sorted(set(self._pids.values())))

    def note(self, jobs: Mapping[str, RunJob], paths: Collection[str]) -> None:
        """`paths`: those of all runs."""
        if not self.is_wanted:
            return
        self._pids = {path: pid for path, pid in self._pids.items() if path in paths}
        for path, job in jobs.items():
            process, slurm = job.processes.first, job.slurm
            if job.live_process and job.processes.certain and not job.live_process.is_kernel:
                self._pids[path] = job.live_process.pid
            is_ours = slurm and slurm.raw_id == os.environ.get("SLURM_JOB_ID")  # it may be waiting for tsmon
            if slurm and job.in_batch_job and not is_ours and not (process and process.script):
                self._batch_jobs[path] = slurm.id
            elif process and process.script:
                self._batch_jobs.pop(path, None)

    def needs_queue(self, host: Host) -> bool:
        return any(self._in_running_jobs(host))

    def awaited(self, host: Host) -> Iterator[str]:
        yield from (path for path, pid in self._pids.items() if pid not in host.report.over)
        yield from self._in_running_jobs(host)

    def _in_running_jobs(self, host: Host) -> Iterator[str]:
        for path, job_id in self._batch_jobs.items():
            if (job := host.jobs.by_id.get(job_id)) and job.state == "RUNNING":
                yield path
