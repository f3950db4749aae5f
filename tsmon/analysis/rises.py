"""The findings `diverged` and `spike`: a curve went far up, and stayed or came back."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import accumulate

from tsmon.analysis.curve import finite, has_ended, median, way_back
from tsmon.analysis.scan import BLOCK_ROWS, FAR_RATIO, LEVEL_ROWS, NOISE_MARGIN, Leap, Rule, Scan
from tsmon.runs.model import Finding, Run
from tsmon.text import count, figure

LOSS = Rule(ratio=1.5, opening_share=0.25, deviations=4.5, block_share=5)
# The norm is of one batch, not a mean, and so far wilder than a loss; but it has less of a trend.
GRAD_NORM = Rule(ratio=10, opening_share=1, deviations=2.5, block_share=2)

# To have stayed is to last a tenth of the run so far, within these bounds: spikes heal in fewer steps.
STAY_SHARE = 0.1
STAY_STEPS = (20, 1000)
STAY_ROWS = 3
SAME_INCIDENT_ROWS = 20  # a model that has been knocked over stumbles for a while
LISTED_SPIKES = 3  # after these, only one that is WORSE times the worst so far is news
WORSE = 2
HABIT = (6, 30)  # this many leaps, at one in so many rows, are how the curve behaves: rare hard batches


def diverged(run: Run, scan: Scan, broken: Finding | None) -> tuple[Finding, int] | None:
    """The finding and its onset, judged up to the error `broken`, if there is one.

    A divergence that ends in NaN is one incident. It goes by the NaN, which a hook may be waiting for.
    """
    series = scan.series
    steps, values = series.steps, series.values
    stop = bisect_left(steps, broken.step or 0) if broken else len(series)
    if stop < 2:
        return None
    whole = bisect_left(scan.blocks, stop, key=lambda block: block.stop)
    floor, far = scan.blocks[whole - 1].floor, scan.blocks[whole - 1].far
    if not values[stop - 1] > floor:
        return None

    stay = min(max(STAY_SHARE * steps[stop - 1], STAY_STEPS[0]), STAY_STEPS[1])
    start = min(bisect_left(steps, steps[stop - 1] - stay), stop - STAY_ROWS)
    if has_ended(run) and not broken and scan.leap and stop - scan.leap.start >= STAY_ROWS:
        start = max(start, scan.leap.start)  # no more rows will come to bring it back
    window = sorted(finite(values[start:stop])) if start > 0 else []
    if len(window) < STAY_ROWS or window[len(window) // 10] <= far:
        return None

    onset = _onset(scan, whole, start, (floor + far) / 2)
    step, advice = int(steps[onset]), way_back(run, series, onset)
    rise = f"risen from about {figure(floor)} to {figure(values[stop - 1])} since step {step}"
    if broken:
        end = "it fell to exactly 0" if broken.kind == "collapsed" else "NaN or infinity set in"
        message = f"loss had diverged, having {rise}, when {end} at step {broken.step}{advice}."
        return broken._replace(message=message), step
    message = f"loss has {rise} and stayed high, often a sign of too high a learning rate{advice}."
    return Finding("diverged", "error", "loss", step, message), step


def _onset(scan: Scan, whole: int, high_from: int, halfway: float) -> int:
    """The row that best parts those below `halfway` from those above.

    That is well under the bar, so that a loss that hovers at the bar keeps one onset.
    """
    blocks = scan.blocks
    low = next((i for i in range(whole - 1, 0, -1) if blocks[i].level <= halfway), 1)
    start = max(min(blocks[low].stop, high_from) - LEVEL_ROWS[1], 0)
    rows = scan.series.values[start : min(blocks[low].stop + 2 * BLOCK_ROWS, high_from + STAY_ROWS)]
    balance = list(accumulate((-1 if value > halfway else 1 for value in rows), initial=0))
    return min(start + balance.index(max(balance)), len(scan.series) - 1)


def incidents(run: Run, scan: Scan) -> list[Leap]:
    """The leaps that came back, with those that followed closely on one another joined."""
    values, leaps = scan.series.values, scan.leaps
    if scan.leap and has_ended(run):
        leaps = [*leaps, scan.leap._replace(stop=len(values))]
    if len(leaps) >= max(HABIT[0], len(values) / HABIT[1]):
        usual = median([values[leap.peak] - leap.level for leap in leaps])
        leaps = [leap for leap in leaps if values[leap.peak] - leap.level > NOISE_MARGIN * usual]
    joined: list[Leap] = []
    for leap in leaps:
        if leap.stop - leap.start > SAME_INCIDENT_ROWS and values[leap.peak] < FAR_RATIO * leap.level:
            continue  # a modest step up that training wore down, as after a change of data
        if joined and leap.start - joined[-1].stop <= SAME_INCIDENT_ROWS:
            peak = max(joined[-1].peak, leap.peak, key=values.__getitem__)
            joined[-1] = joined[-1]._replace(peak=peak, stop=leap.stop)
        else:
            joined.append(leap)
    return joined


def spikes(run: Run, name: str, leaps: list[Leap]) -> list[Finding]:
    series = run.metrics[name]
    steps, values = series.steps, series.values
    findings: list[Finding] = []
    worst, unlisted = -math.inf, 0
    for leap in leaps:
        height = values[leap.peak] - leap.level
        if len(findings) >= LISTED_SPIKES and height < WORSE * worst:
            unlisted += 1
            continue
        worst, unlisted = max(worst, height), 0
        step = int(steps[leap.peak])
        message = (
            f"{name} jumped from about {figure(leap.level)} to {figure(values[leap.peak])} at step {step}"
        )
        if leap.stop < len(series):
            message += f" and was back to {figure(values[leap.stop])} by step {steps[leap.stop]:.0f}"
        else:
            message += f" and was not back when the run ended{way_back(run, series, leap.start)}"
        findings.append(Finding("spike", "warning" if name == "loss" else "note", name, step, f"{message}."))
    if unlisted:
        last = findings[-1]
        more = f"; {count(unlisted, 'more spike')} followed, the last at step {steps[leaps[-1].peak]:.0f}."
        findings[-1] = last._replace(message=last.message[:-1] + more)
    return findings
