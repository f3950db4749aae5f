"""Which run, if any, is one that was seen before. Notes, marks, alerts and `watch` all ask here.

Equal rows are no proof, as a rerun with the same seed has them too. Equal times are.
"""

from __future__ import annotations

import math
import posixpath
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum

from tsmon.model.identity import Place, Point, RunIdentity
from tsmon.model.run import Run, per_run

_ROUNDING = 1e-3  # a console log has 4 digits, and a state file may since have replaced its rows
_DURATIONS = 4  # of each metric
_SAME_MOMENT = 60.0  # seconds between two logs' times of one row, or two last lines of one job


class Likeness(IntEnum):
    OTHER = 0
    RELATED = 1  # it shares rows or the path, and only a guess could tell more
    TWIN = 2  # it has all the rows, at other times: a rerun, or a copy that lost its times
    SEQUEL = 3  # it has all the rows, and has only trained on from there
    COPY = 4  # it has the same times, as after a move to another disk
    SAME = 5  # it has the same files, as after a rename


@per_run
def identify(run: Run) -> RunIdentity:
    settled = run.checkpoints[-1].step if run.checkpoints else math.inf  # a resume trains the rest again
    lead = run.roles.loss or next(iter(run.metrics), "")
    count = bisect_right(run.curve(lead).steps, settled)
    rows = sorted({min(2**power, count) - 1 for power in range(count.bit_length() + 1)} - {-1})
    points = [_point(run, lead, row) for row in rows]
    durations = [
        _point(run, name, row)
        for name, series in run.metrics.items()
        if name.endswith("_runtime")
        for row in range(min(bisect_right(series.steps, settled), _DURATIONS))
    ]
    totals = [one for one in run.off_curve if one.metric in run.framework.metrics.candidates("seconds")]
    durations += [Point(one.metric, 0, one.step or 0, one.value) for one in totals[:1]]
    return RunIdentity(
        points=tuple(point for point in points if math.isfinite(point.value)),
        durations=tuple(point for point in durations if math.isfinite(point.value)),
        began=(run.times.at(points[0].step) if points else None) or 0.0,
        files=tuple(file._replace(inode=0) for file in run.files),
        output_dir=run.plan.output_dir or "",
        step=run.step or 0,
        updated=run.updated or 0.0,
        status=run.status,
    )


def is_outdated(known: RunIdentity, run: Run) -> bool:
    """Whether a stored identity is worth replacing. It is not for every new row, which would be a write."""
    old, new = (
        (one.has_ended, one.is_live, len(one.points), one.files if one.saved else ())
        for one in (known, identify(run))
    )
    return old != new


def likeness(known: RunIdentity, run: Run, in_place: bool) -> Likeness:
    """`in_place`: the run is where the known one was."""
    if (own := identify(run)) == known and in_place:
        return Likeness.SAME
    held = [_holds(run, point) for point in known.points]
    if held[:1] == [False]:
        return Likeness.OTHER
    times = {(step, time) for step, mtime, *_ in known.files for time in (mtime, mtime // 1)}  # tar cuts them
    if (shared := [file for file in own.files if file[:2] in times]) and all(held[:1]):
        if False in held and not in_place:  # it went back to a checkpoint, or another run started from that
            return Likeness.RELATED
        return Likeness.COPY if set(shared).isdisjoint(known.files) else Likeness.SAME
    same_clock = _has_same_clock(known, own)
    if same_clock is False or not (in_place or all(held)):
        return Likeness.OTHER
    if not in_place and (not held or len({known.output_dir, own.output_dir} - {""}) > 1):
        return Likeness.RELATED
    if same_clock:
        return Likeness.COPY
    if not all(held) or (own.updated < known.updated and own.step > known.step):
        return Likeness.RELATED
    if known.saved:
        again = min(own.saved, default=math.inf) <= max(known.saved) or (known.has_ended and not in_place)
    else:  # it had no checkpoint, so more training after its end is a rerun
        again = known.has_ended and (own.step != known.step or own.updated > known.updated + _SAME_MOMENT)
    return Likeness.TWIN if again else Likeness.SEQUEL


def choose(
    place: Place, found: Mapping[str, Likeness], runs: Mapping[str, Run], least: Likeness = Likeness.SEQUEL
) -> str | None:
    """The path of the one run among those `found` that is the known one. None where that is in doubt."""
    best, there = max(found.values(), default=Likeness.OTHER), found.get(place.path, Likeness.OTHER)
    leaders = [path for path in found if found[path] == best]
    if best == there == Likeness.SEQUEL:  # sure only if the others are earlier copies of it
        is_last = all(likeness(identify(runs[path]), runs[place.path], True) >= best for path in leaders)
        return place.path if is_last else None
    # A checkpoint that was moved out of a live run has the known files, but the run is the one that stayed.
    trains_on = place.identity.is_live and place.identity.saved
    if there == Likeness.SAME or (there >= Likeness.SEQUEL and (trains_on or best < Likeness.SAME)):
        return place.path
    return leaders[0] if len(leaders) == 1 and best >= least else None


class KnownRuns:
    """Finds known runs among thousands, without comparing each with each."""

    def __init__(self, places: Mapping[str, Place]) -> None:
        self.places = places  # by any key
        self._keys: dict[object, list[str]] = defaultdict(list)  # by path, and by file time
        self._ends: dict[tuple[str, float], list[tuple[float, str]]] = defaultdict(list)  # by last point
        self._compared: dict[tuple[str, Run], dict[str, Likeness]] = {}
        for key, (path, identity) in places.items():
            for clue in (path, *(file.mtime for file in identity.files)):
                self._keys[clue].append(key)
            if not identity.points:  # then only the output directory that a job was given may lead back to it
                self._keys[posixpath.basename(path)].append(key)
            for metric, _, step, value in identity.points[-1:]:
                self._ends[metric, step].append((value, key))
        for ends in self._ends.values():
            ends.sort()

    def with_places(self, places: Mapping[str, Place]) -> KnownRuns:
        """With some places new or changed. The comparisons with the others are kept."""
        changed = KnownRuns({key: place for key, place in places.items() if place != self.places.get(key)})
        if not changed.places:
            return self
        known = KnownRuns(places)
        for one, keys in self._compared.items():
            kept = {key: like for key, like in keys.items() if key not in changed.places}
            known._compared[one] = kept | changed._compare(*one)
        return known

    def find(self, runs: Mapping[str, Run]) -> dict[str, dict[str, Likeness]]:
        """For each key, the paths of the runs that are anything like it."""
        before = self._compared
        self._compared = {one: before[one] if one in before else self._compare(*one) for one in runs.items()}
        found: dict[str, dict[str, Likeness]] = defaultdict(dict)
        for (path, _), keys in self._compared.items():
            for key, like in keys.items():
                found[key][path] = like
        return found

    def _compare(self, path: str, run: Run) -> dict[str, Likeness]:
        homes = (path, *run.logs, *run.earlier_paths)  # a log is a run until its directory is found
        started_in = posixpath.basename((run.plan.output_dir or "").rstrip("/"))
        clues = (*homes, started_in, *(file.mtime for file in run.files))
        keys = {*(key for clue in clues for key in self._keys.get(clue, ())), *self._by_last_point(run)}
        likes = {
            key: likeness(self.places[key].identity, run, self.places[key].path in homes) for key in keys
        }
        return {key: like for key, like in likes.items() if like}

    def _by_last_point(self, run: Run) -> Iterator[str]:
        for (metric, step), ends in self._ends.items():
            if (value := run.curve(metric).at(step)) is not None:
                low, high = (bisect_left(ends, (value + side * _margin(value),)) for side in (-1, 1))
                yield from (key for _, key in ends[low:high])


def moves(known: Mapping[str, RunIdentity], listed: Mapping[str, Run], least: Likeness) -> dict[str, str]:
    """The new path by the old, of the known runs that are listed elsewhere."""
    left = {
        path: Place(path, identity)
        for path, identity in known.items()
        if path not in listed or likeness(identity, listed[path], True) < Likeness.SEQUEL
    }
    found = KnownRuns(left).find(listed) if left else {}
    chosen = {old: choose(left[old], likes, listed, least) for old, likes in found.items()}
    ranked = sorted((found[old][new], old, new) for old, new in chosen.items() if new and new != old)
    return {
        old: new for new, old in {new: old for _, old, new in ranked}.items()
    }  # the best match for each path


def strangers(known: Mapping[str, Run], listed: Mapping[str, Run]) -> dict[str, Run]:
    """The listed runs at a new path, and those whose state files have taken the place of another run's."""

    def was_replaced(earlier: Run, run: Run) -> bool:
        have_saved = run.files != earlier.files and identify(run).saved and identify(earlier).saved
        return bool(have_saved) and likeness(identify(earlier), run, True) < Likeness.SEQUEL

    return {path: run for path, run in listed.items() if path not in known or was_replaced(known[path], run)}


def originals(known: Iterable[Run], new: Mapping[str, Run]) -> dict[str, Run]:
    """By the path of each new run, the known one of which it is a later version, a copy or a twin."""
    runs = {run.path: run for run in known} if new else {}
    found = KnownRuns({path: Place(path, identify(run)) for path, run in runs.items()}).find(new)
    ranked = sorted((like, old, path) for old in found for path, like in found[old].items() if old != path)
    return {path: runs[old] for like, old, path in ranked if like >= Likeness.TWIN}


def _point(run: Run, metric: str, row: int) -> Point:
    series = run.metrics[metric]
    return Point(metric, row, series.steps[row], series.values[row])


def _margin(value: float) -> float:
    return _ROUNDING * max(abs(value), 0.1)


def _holds(run: Run, point: Point) -> bool | None:
    """None if it has no row at that step."""
    series = run.curve(point.metric)
    at_step = series.at(point.step)
    values = (at_step, *series.values[point.row : point.row + 1])
    if any(value is not None and abs(value - point.value) <= _margin(value) < math.inf for value in values):
        return True
    return None if at_step is None else False


def _has_same_clock(known: RunIdentity, own: RunIdentity) -> bool | None:
    """Whether their rows were logged at the same times, or took as long. None if they do not tell."""
    if known.began and own.began and not 0 < abs(known.began - own.began) < _SAME_MOMENT:
        return known.began == own.began
    theirs = {(point.metric, point.step): point.value for point in known.durations}
    pairs = {(theirs[name, step], value) for name, _, step, value in own.durations if (name, step) in theirs}
    equal = [
        math.isclose(*pair, rel_tol=1e-6) or any(float(f"{a:.4g}") == b for a, b in (pair, pair[::-1]))
        for pair in pairs
    ]
    if pairs and not any(equal):
        return False
    return (len(pairs) > 1 and all(equal)) or None  # one value may be a constant
