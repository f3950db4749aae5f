"""The findings `diverged` and `spike`: a curve went far up, and stayed or came back."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import accumulate

from tsmon.analysis.curve import finite, has_ended, median, way_back
from tsmon.analysis.scan import BLOCK_ROWS, FAR_RATIO, LEVEL_ROWS, Leap, Rule, Scan
from tsmon.runs.model import Finding, Run
from tsmon.text import count, figure

LOSS = Rule(ratio=1.5, opening_share=0.5)
GRAD_NORM = Rule(ratio=10, opening_share=1)  # of one batch, not a mean, and so far wilder than a loss

# To have stayed is to last a tenth of the run so far, within these bounds: spikes heal in fewer steps.
STAY_SHARE = 0.1
STAY_STEPS = (20, 1000)
STAY_ROWS = 3
SAME_INCIDENT_ROWS = 20  # a model that has been knocked over stumbles for a while
LISTED_SPIKES = 3  # after these, only one that is WORSE times the worst so far is news
WORSE = 2


def diverged(run: Run, scan: Scan, stop: int) -> Finding | None:
    """Judges the loss up to row `stop`, where it ends or breaks down."""
    if stop < 2:
        return None
    series = scan.series
    steps, values = series.steps, series.values
    whole = bisect_left(scan.blocks, stop, key=lambda block: block.stop)
    floor, far = scan.blocks[whole - 1].floor, scan.blocks[whole - 1].far
    if not values[stop - 1] > floor:
        return None

    stay = min(max(STAY_SHARE * steps[stop - 1], STAY_STEPS[0]), STAY_STEPS[1])
    start = min(bisect_left(steps, steps[stop - 1] - stay), stop - STAY_ROWS)
    if has_ended(run) and stop == len(series) and scan.leap and stop - scan.leap.start > 1:
        start = max(start, scan.leap.start)  # no more rows will come to bring it back
    window = sorted(finite(values[start:stop])) if start > 0 else []
    if len(window) < 2 or window[len(window) // 10] <= far:
        return None

    onset = _onset(scan, whole, start, (floor + far) / 2)
    message = (
        f"loss rose from {figure(floor)} at step {steps[onset]:.0f} and has stayed high, lately about"
        f" {figure(median(window))}; try a lower learning rate{way_back(run, series, onset)}."
    )
    return Finding("diverged", "error", "loss", int(steps[onset]), message)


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
            message += f", just before the run ended{way_back(run, series, leap.start)}"
        findings.append(Finding("spike", "warning" if name == "loss" else "note", name, step, f"{message}."))
    if unlisted:
        last = findings[-1]
        more = f"; {count(unlisted, 'more spike')} followed, the last at step {steps[leaps[-1].peak]:.0f}."
        findings[-1] = last._replace(message=last.message[:-1] + more)
    return findings
