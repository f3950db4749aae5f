"""Why a job died: the root cause among the errors at the end of its console log."""

from __future__ import annotations

import re

from tsmon.formats.console.errors import HINTS, Ends, Error, Weight, errors_in
from tsmon.formats.secrets import hide_credentials
from tsmon.model.job import LogEnding

# Several ranks' tracebacks and the launcher's report fit in this. If more output follows, the job survived.
WINDOW = 256 << 10
LONGEST_HINT = max(map(len, HINTS))
_HINT_BYTES = frozenset(b"".join(HINTS))
_LONGEST = 400  # characters kept: enough for CUDA's account of its memory
_LAST_WORDS = 60  # of those, from the end of a line that quotes a command and then says how it ended
_QUOTES_COMMAND = re.compile(r"\]'? (?:exits with|died with|returned non-zero)")
_GOES_ON = re.compile(rb"(?i)\b(?:retry|trying again|restarting|resuming|falling back)")
_SAVING_FRAME = re.compile(rb", line [0-9]+, in \w{0,40}(?:save|merge_and_unload)|\n +[\w.]{1,80}\.save\w*\(")
_REQUEUE = re.compile(r"DUE TO JOB REQUEUE|^TERM_REQUEUE")


def last_hint(text: bytes, start: int) -> int:
    """The position of the last hint that `ending_of` may find something, or -1."""
    absent = {byte for byte in _HINT_BYTES if text.find(byte, start) < 0}  # one byte is found much faster
    return max((text.rfind(hint, start) for hint in HINTS if absent.isdisjoint(hint)), default=-1)


def ending_of(tail: bytes, bar_closed_at: int = -1, offset: int = 0) -> LogEnding | None:
    """The root cause in the output that follows the last sign of training, with secrets hidden.

    Its `launch` is where that launch's errors start in the file, in which `tail` lies at `offset`.
    """
    errors = _last_launch(errors_in(tail))
    if not (root := _root_cause(errors)):
        return None
    over = any(error.ends in (Ends.LAUNCH, Ends.JOB) for error in errors)
    over |= any(_ended_script(error, tail, bar_closed_at) for error in errors)
    requeued = any(error.ends is Ends.JOB and _REQUEUE.search(error.text) for error in errors)
    launch = str(offset + _first_of_process(errors).offset)
    final, saving = over and not requeued, bool(_SAVING_FRAME.search(tail))
    return LogEnding(_message(root), root.cause, _rank(root, errors), final, requeued, launch, saving)


def offset_of(ending: str, tail: bytes) -> int | None:
    """Where the line starts that has this message of a `LogEnding`."""
    errors = errors_in(tail)
    for candidates in (_last_launch(errors), errors[::-1]):
        for error in candidates:
            if error.text and _message(error) == ending:
                return error.offset
    return None


def _last_launch(errors: list[Error]) -> list[Error]:
    """One file may hold several launches that each died before they trained."""
    start, ended = 0, Ends.NOTHING
    for index, error in enumerate(errors):
        if _is_of_new_launch(error, ended):
            start, ended = index, Ends.NOTHING
        ended = max(ended, error.ends)
    return errors[start:]


def _ended_script(error: Error, tail: bytes, bar_closed_at: int) -> bool:
    """Python closes the training bar as it exits.

    An exception that a script catches at its top level has the same traceback as an uncaught one,
    so only the script's own words can tell that it goes on.
    """
    if not error.escaped or error.offset >= bar_closed_at:
        return False
    return not _GOES_ON.search(tail, tail.find(b"\n", error.offset))


def _first_of_process(errors: list[Error]) -> Error:
    """With no launcher to report on it, a second start shows only in a second uncaught exception."""
    first = errors[0]
    for error in errors[1:]:
        if first.escaped and error.escaped and error.rank == first.rank and error.after_output:
            first = error
    return first


def _is_of_new_launch(error: Error, ended: Ends) -> bool:
    if ended is Ends.NOTHING or error.is_root:
        return False
    if ended is Ends.ATTEMPT:
        return error.weight in (Weight.UNCAUGHT, Weight.SIGNAL) and error.ends <= Ends.ATTEMPT
    return error.after_output and (error.weight is Weight.UNCAUGHT or error.ends is ended is Ends.JOB)


def _root_cause(errors: list[Error]) -> Error | None:
    candidates: list[Error] = []
    ended = Ends.NOTHING
    for error in errors:
        if error.cause == "timeout" and ended is Ends.LAUNCH and _has_exception(candidates):
            break  # one task died, and the others waited for it until the time was up
        if error.text and not _follows_from_end(error, ended):
            # A process prints one uncaught exception, so its earlier ones were survived.
            candidates = [earlier for earlier in candidates if not _replaces(error, earlier)]
            candidates.append(error)
        ended = max(ended, error.ends)
    first_failed = next((error.rank for error in errors if error.is_root), None)
    return min(
        candidates,
        key=lambda error: (error.weight, first_failed is not None and error.rank != first_failed),
        default=None,
    )


def _has_exception(errors: list[Error]) -> bool:
    return any(error.weight is Weight.UNCAUGHT for error in errors)


def _follows_from_end(error: Error, ended: Ends) -> bool:
    """Whether the error only comes of the job being taken down."""
    if ended is Ends.JOB:
        return error.weight is not Weight.SCHEDULER
    return ended is Ends.LAUNCH and error.cause == "killed" and not error.is_root


def _replaces(later: Error, earlier: Error) -> bool:
    if earlier.ends is Ends.ATTEMPT:  # torchrun's report has the signal's name, and the rank across nodes
        return later.is_root and later.weight <= earlier.weight
    is_exception = later.weight is earlier.weight and later.weight in (Weight.UNCAUGHT, Weight.CAUGHT)
    return is_exception and later.rank == earlier.rank and later.after_output and not later.is_root


def _rank(root: Error, errors: list[Error]) -> int | None:
    """Older versions of torch put no rank before a traceback, but torchrun's report has it."""
    if root.ends is not Ends.ATTEMPT and (root.rank is not None or root.weight is Weight.SCHEDULER):
        return root.rank
    if root.cause == "cancelled":
        return None
    return next((error.rank for error in errors if error.is_root), root.rank)


def _message(error: Error) -> str:
    text = " ".join(hide_credentials(error.text).split()).rstrip(":")
    if len(text) > _LONGEST and _QUOTES_COMMAND.search(text[-2 * _LAST_WORDS :]):
        return f"{text[: _LONGEST - _LAST_WORDS - 1]}…{text[-_LAST_WORDS:]}"
    return text[:_LONGEST]
