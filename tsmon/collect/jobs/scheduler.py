"""What Slurm's record of a job means for its run."""

from __future__ import annotations

import signal

from tsmon.analysis.liveness.evidence import Scheduled
from tsmon.hosts.report import SlurmJob
from tsmon.model.job import Cause, Failure

FORGOTTEN = "ENDED"  # no state of Slurm's: it lists an ended job for only a few minutes

_QUEUED = (
    "EXPEDITING",
    "PENDING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
    "STOPPED",
    "SUSPENDED",
)
_ENDINGS: dict[str, tuple[Cause, str]] = {
    "BOOT_FAIL": ("node_failure", "could not boot its node"),
    "CANCELLED": ("cancelled", "was cancelled"),
    "COMPLETED": ("unknown", "ended before the training did"),
    "DEADLINE": ("timeout", "reached its deadline"),
    "FAILED": ("unknown", "failed"),
    "NODE_FAIL": ("node_failure", "lost its node"),
    "OUT_OF_MEMORY": ("host_memory", "ran out of memory"),
    "PREEMPTED": ("preempted", "was preempted"),
    "TIMEOUT": ("timeout", "reached its time limit"),
    FORGOTTEN: ("unknown", "is no longer in the queue"),
}
_SHELL_SIGNAL = 128  # a shell exits with this plus the signal that killed its command


def has_ended(job: SlurmJob) -> bool:
    return job.state in _ENDINGS


def scheduled(job: SlurmJob, asked: float, skew: float, certain: bool = True) -> Scheduled:
    """`skew`: the seconds by which the clock of the job's host is ahead of ours."""
    asked, started, end = asked - skew, job.started and job.started - skew, job.end and job.end - skew
    if job.state in _QUEUED:
        return Scheduled("queued", asked)
    if has_ended(job):
        cleanly = job.state in ("COMPLETED", FORGOTTEN)
        return Scheduled("ended", asked, started, None, _failure(job), cleanly, end, certain)
    if job.state == "RUNNING":
        return Scheduled("running", asked, started, end)
    # COMPLETING, which a requeue may follow, or a state that we do not know. No start, so no proof of life.
    return Scheduled("running", asked)


def _failure(job: SlurmJob) -> Failure:
    cause, words = _ENDINGS[job.state]
    if job.state == "FAILED":
        code, number = divmod(job.status, 256)
        number = number % _SHELL_SIGNAL or code - _SHELL_SIGNAL
        if number in set(signal.Signals):
            cause, words = "killed", f"was killed by {signal.Signals(number).name}"
        elif code:
            words = f"failed with exit code {code}"
    return Failure(cause, "scheduler", f"Slurm job {job.id} {words}")
