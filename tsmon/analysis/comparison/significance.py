"""Whether a lead is more than luck.

The best of several is tested against each of the others with two-sided Student's t tests. Testing
two-sided makes up for having picked the best, however many there are (Hung and Fithian, "Rank
verification for exponential families", arXiv 1610.03944).
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from tsmon.analysis.comparison.sweep.repeats import Draw
from tsmon.analysis.statistics import mean, sd, spread, two_sided

# A lead may pass any one of several tests, so they share the 5% of wrong wins between them.
# `python -m bench.sweeps.verdicts` measures the total.
_ALPHA = 0.035
_ALPHA_PAIRED, _ALPHA_BESIDE_PAIRED = 0.02, 0.022
_ALPHA_WITHOUT_WORST = 0.005
_CRITICAL_Z = 2.108  # two-sided at _ALPHA
_SMALLEST_GAP = 1e-3  # a lead below this share of the score never wins, however well the seeds agree
_FEWEST_TESTED = 4  # with fewer scores on both sides together, the gap is held against the curves' noise
_NOISIER = 3  # a rival's noise counts as at most this many times the leader's


class Scores(NamedTuple):
    """Those of one configuration."""

    values: Sequence[float]  # lower is better, and the best is first
    draws: Sequence[Draw]  # one for each value
    noise: float  # the standard error of one value, for when repeats cannot tell it
    discrete: bool  # they may be counts, as an accuracy is


def beats(leader: Scores, rival: Scores) -> bool:
    """Whether the leader is better beyond doubt."""
    if not (both := on_same_folds(leader, rival)):
        return False
    leader, rival = both
    gaps, least = paired_gaps(leader, rival), _SMALLEST_GAP * abs(mean(leader.values))
    if mean(rival.values) - mean(leader.values) <= least or (gaps and mean(gaps) <= least):
        return False
    if len(gaps) < 2:
        return beats_unpaired(leader, rival, _ALPHA)
    return _paired_p(gaps, leader, rival) < _ALPHA_PAIRED or beats_unpaired(leader, rival)


def beats_unpaired(leader: Scores, rival: Scores, alpha: float = _ALPHA_BESIDE_PAIRED) -> bool:
    """Whether the lead stands out from the scatter of the scores, whichever seeds they had."""
    ahead, behind = leader.values, rival.values
    if len(ahead) + len(behind) < _FEWEST_TESTED or not (spread(ahead) or spread(behind)):
        return mean(behind) - mean(ahead) > noise_margin(leader, rival)
    # One diverged seed widens the rival's spread more than the gap, so it is also tested without its worst.
    return _unpaired_p(ahead, behind) < alpha or any(
        _unpaired_p(ahead, behind[:kept]) < _ALPHA_WITHOUT_WORST
        for kept in {1, len(behind) // 2, len(behind) - 1} - {0, len(behind)}
    )


def on_same_folds(leader: Scores, rival: Scores) -> tuple[Scores, Scores] | None:
    """Both without the folds that the other lacks, as each fold is other data. None if they share none."""
    own, other = ({draw.fold for draw in side.draws} for side in (leader, rival))
    if own == other or () in own | other:
        return leader, rival
    if own.isdisjoint(other):
        return None

    def narrowed(side: Scores) -> Scores:
        kept = [index for index, draw in enumerate(side.draws) if draw.fold in own & other]
        return side._replace(values=[side.values[i] for i in kept], draws=[side.draws[i] for i in kept])

    return narrowed(leader), narrowed(rival)


def paired_gaps(leader: Scores, rival: Scores) -> list[float]:
    """By how much the rival trails on each seed that both have; with several folds, on each fold."""
    own, other = _by_draw(leader), _by_draw(rival)
    shared = [draw for draw in own if draw in other]
    by_fold = len({draw.fold for draw in shared}) > 1
    gaps: dict[Hashable, list[float]] = defaultdict(list)
    for draw in shared:
        gaps[draw.fold if by_fold else draw].append(other[draw] - own[draw])
    means = [sum(its) / len(its) for its in gaps.values()]
    return means if all(map(math.isfinite, means)) else []


def _by_draw(side: Scores) -> dict[Draw, float]:
    """A seed that occurs twice in a group has no one partner."""
    uses = Counter(side.draws)
    pairs = zip(side.draws, side.values, strict=True)
    return {draw: value for draw, value in pairs if any(draw) and uses[draw] == 1}


def noise_margin(leader: Scores, rival: Scores) -> float:
    """The largest gap that noise explains, where there are too few scores for a test."""
    ahead, behind = leader.values, rival.values
    own = max(leader.noise, sd(ahead) or 0)
    # The swings of a run that has diverged are no reason to think that it could have won.
    other = min(max(rival.noise, sd(behind) or sd(ahead) or 0), _NOISIER * own)
    return _CRITICAL_Z * math.hypot(own / math.sqrt(len(ahead)), other / math.sqrt(len(behind)))


def is_close(leader: Scores, rival: Scores) -> bool:
    """Whether the rival would be within two standard errors, were it as steady as the leader."""
    error = (sd(leader.values) or math.inf) * math.sqrt(1 / len(leader.values) + 1 / len(rival.values))
    return mean(rival.values) - mean(leader.values) <= 2 * error


def _unpaired_p(ahead: Sequence[float], behind: Sequence[float]) -> float:
    freedom, gap = len(ahead) + len(behind) - 2, mean(behind) - mean(ahead)
    pooled = math.hypot(spread(ahead), spread(behind))
    if not (freedom and pooled and gap > 0):
        return 1.0
    return two_sided(gap / pooled * math.sqrt(freedom / (1 / len(ahead) + 1 / len(behind))), freedom)


def _paired_p(gaps: Sequence[float], leader: Scores, rival: Scores) -> float:
    # Gaps can be equal by rounding, which must not pass for certainty: scores are printed to four digits,
    # and an accuracy moves in whole samples.
    scatter = max(sd(gaps) or 0, 1e-4 * abs(mean(leader.values)))
    if leader.discrete and math.isclose(min(gaps), max(gaps), rel_tol=0.02):
        scatter = max(scatter, min(b - a for a, b in pairwise(sorted({*leader.values, *rival.values}))) / 2)
    return two_sided(mean(gaps) / scatter * math.sqrt(len(gaps)), len(gaps) - 1) if scatter else 1.0
