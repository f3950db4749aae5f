"""The names and numbers in one printed line, such as `Epoch 3/10, Step 200, Loss: 0.1234`.

Every repeat in a pattern is bounded or starts at a fixed mark, so the time is linear in a line's length.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

BAR = "bar"  # in place of the word for a step, where a progress bar or a bare `10/500` does the counting
BARE = "bare"
NOT_STEPS = "episode"  # it counts episodes, rounds or samples

_RANK = re.compile(r"(?i)\[(?:rank|default)[ _:-]?([0-9]{1,6})\]|^ {0,4}([0-9]{1,5}): (?=[ \[]|[0-9]{4}-)")
# A logger's level, and the place in the code that may follow it.
_LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARNING|CRITICAL)\b(?: *\| (?:[\w.<>]{1,80}:){1,2} ?[0-9]+ [-|])?")
# Dates, clock times, source files, Ray's workers and the wrappers of numbers.
_NOISE = re.compile(
    r"(?<![0-9])(?:[0-9]{2,4}([-/])[0-9]{2}\1[0-9]{2,4}T?|[0-9]{1,4}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?)"
    r"|(?<![\w.])\w{1,60}\.(?:py|cpp|cc)\b(?:[: \[(-]{1,3}(?:line:? ?)?[0-9]{1,6}\b)?"
    r"|\bpid=[0-9]+(?:, ip=[0-9.]+)?|cuda:[0-9]+"
)
_WRAPPER = re.compile(r"\b(?:tensor|Tensor|array|np\.float[0-9]{2})\(\[{0,2}")
_SHARE = re.compile(r"(?i)(acc\w{0,6}:? )[0-9]{1,15}/[0-9]{1,15} ?\(([0-9.]{1,20})%\)")
_COUNT_FIRST = re.compile(
    r"(?i)(?:after |第 ?)([0-9]{1,15}) ?个?(epoch|step|iteration|batch|轮|步)(?:e?s|次)?"
)
_TQDM = re.compile(
    r"[0-9]{1,3}%\|[^|]{0,1500}\| ?([0-9]{1,15})/([0-9]{1,15})(?: \[[0-9:<?]{1,30}(?:, +[^,\]]{1,30})?)?"
    r"|(?<![\w.])([0-9]{1,15})(?:it|batch|step) \[[0-9:]{1,15}, +[^,\]]{1,30}"
)
_WHOLE = r"[0-9]{1,3}(?:,[0-9]{3}){1,4}(?![0-9.])|[0-9]{1,15}"
_COUNTER = re.compile(
    r"(?i)(?<![a-z0-9_/])(?=[egsiubmrtcéэ轮批步])(?<!per )(?:(?:train|cur|current)[_/])?"
    r"(?P<word>epoche?|[eé]poca|эпоха|ep|轮次?|步"
    r"|global[ _]?step|step|iteration|iter|itr|it|update|(?:mini)?batch|批次"
    r"|episode|round)"
    r"(?P<plural>s?)(?:[ _](?:idx|id|num|number|no\.?))?[\s:：=#\[(\"']{0,16}"
    rf"(?P<count>{_WHOLE})(?P<part>\.[0-9]+)?(?![0-9]|e-)(?P<thousands>k\b)?"
    rf"(?:\]? {{0,12}}(?:/|of|out of) {{0,12}}\[?(?P<total>{_WHOLE}))?"
)
# Where a line has several counters, the earliest here is its step.
_STEP_WORDS = ("global", "step", "步", "it", "update", "batch", "minibatch", "批次", "episode", "round")
_LIMIT = re.compile(r"(?i)total|max|num|warm|skipped|accum|save|eval|log")  # before `steps`: a setting
_VALUE = re.compile(r"\)? {0,4}(?:[:：=]|is) {0,4}-?[0-9]{1,30}\.[0-9]")
_PREPOSITION = re.compile(r"(?: (?:at|after|for|in|on|of|@))?[ (]{0,4}$")
_FRACTION = re.compile(
    r"(?<![\w./])([0-9]{1,15}) {0,12}/ {0,12}([0-9]{1,15})(?![\w./])( \( *[0-9.]{1,6}%| samples)?"
)
_BRACKETED = re.compile(r"\[ {0,12}(?:([0-9]{1,9}), {0,12})?([0-9]{1,15})\]")
_NUMBER = re.compile(
    r"(?i)(?<=[\s:：=>\"'\[])([-+]?(?:(?:[0-9]{1,3}(?:,[0-9]{3}){1,4}(?![0-9])|[0-9]{1,30})(?:\.[0-9]{1,40})?"
    r"|\.[0-9]{1,40})(?:e[-+]?[0-9]{1,3})?|nan\b|[-+]?inf\b)(?![0-9]|\.[0-9]|:(?! ?[a-z]))[a-z%]{0,8}"
)
_BREAK = re.compile(r"[|│,，;:：=\t\[\]{}\"'>*!]|\s-+\s|\s\s|\.\s|--")
_NAME = re.compile(r"(?<![\w.])(?!(?:m?s|secs?|seconds|[MG]i?B|and|with|the|[Tt]he) )[^\W\d_].*")
_LONGEST_GAP = 200
_LONGEST_NAME = 100

_SPLIT = re.compile(
    r"(?i)(?<![a-z])(?:(?P<train>tr(?:ain(?:ing)?|n)?|训练)|(?P<test>test(?:ing)?|测试)"
    r"|(?P<val>val(?:i|id(?:at(?:ion|ing|e))?)?|eval(?:uat(?:ion|ing|e))?|dev|验证))(?![a-z])"
)
_LOSS = re.compile(
    r"(?i)^(?!.*(?:packet|path|stop|profit|return|weight|scale|coef|lambda|ratio))"
    r".*(?:loss(?:es)?(?![a-z]{2})|损失|\b(?:nll|elbo)\b)"
)
_PLAIN = "(?:total|all|avg|average|mean|batch|step|iter|epoch|running|current|平均|[ _/.-]){0,12}"
_MAIN_LOSS = re.compile(f"(?i){_PLAIN}(?:loss|损失){_PLAIN}")
_REWARD = re.compile(r"(?i)reward|\breturns?\b")
_SCORE = re.compile(
    r"(?i)acc|准确率|ppl|perplex|dice|iou|bleu|psnr|ssim|score|recall|prec|entropy"
    r"|(?<![a-z])(?:f1|auc|m?ap|r?mse|mae|err(?:or)?|cost|[wc]er|top.?[15])(?![a-z])"
)
# What follows these words repeats an earlier number.
_RECALLS = re.compile(
    r"(?i)(?<![a-z])(?:sav(?:ing|ed?)|resum|load(?:ed|ing)|restor|improve|decreased|checkpoint|final(?![a-z_])"
    r"|early.?stop|namespace|arg(?:ument)?s\b|config)|保存|加载"
)
_BEST = re.compile(r"(?i)(?<![a-z])(?:best|lowest|previous|min(?:imum)?(?=[ _](?:val|loss)))|最佳|最优")


class Count(NamedTuple):
    word: str
    at: int
    total: int | None = None


@dataclass(slots=True)
class Line:
    values: dict[str, float] = field(default_factory=dict)
    epoch: Count | None = None
    step: Count | None = None
    split: str | None = None  # "train", "val" or "test", by the first such word
    rank: int | None = None
    is_title: bool = False  # it ends in a colon, so the next lines belong to it

    @property
    def is_validation(self) -> bool:
        """Whether all its scores are of an evaluation."""
        return _are_validation(tuple(self.values))

    @property
    def is_drawn(self) -> bool:
        count = self.step or self.epoch
        return count is not None and count.word == BAR


class Meaning(NamedTuple):
    """What the words of a metric's name say."""

    split: str | None
    is_loss: bool
    is_reward: bool
    is_main_loss: bool  # and no part of one
    is_score: bool  # any of those, or another measure of a model

    @property
    def is_validation(self) -> bool:
        return self.split in ("val", "test")


class _Gap(NamedTuple):
    """The text before a number."""

    name: str
    is_linked: bool  # by a colon or an equals sign
    split: str | None  # which holds for the scores from here on
    recalls: bool


@lru_cache(4096)
def meaning(name: str) -> Meaning:
    words = re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    loss, reward, split = bool(_LOSS.search(words)), bool(_REWARD.search(words)), _SPLIT.search(words)
    is_score = loss or reward or bool(_SCORE.search(name) or _SPLIT.fullmatch(name))
    is_main = loss and bool(_MAIN_LOSS.fullmatch(_SPLIT.sub("", words)))
    return Meaning(split.lastgroup if split else None, loss, reward, is_main, is_score)


@lru_cache(256)
def _are_validation(names: tuple[str, ...]) -> bool:
    return {its.is_validation for its in map(meaning, names) if its.is_score} == {True}


def read_line(text: str) -> Line:
    """`text` has no escapes. A line that only repeats earlier numbers gives an empty result."""
    line = Line(is_title=text.rstrip().endswith(":"))
    if rank := _RANK.search(text, 0, _LONGEST_GAP):
        line.rank, text = int(rank[1] or rank[2]), text[: rank.start()] + "|" + text[rank.end() :]
    if level := _LEVEL.search(text, 0, _LONGEST_GAP):
        text = text[level.end() :]
    bar = _TQDM.search(text) if "%|" in text or "/s" in text or "s/" in text else None
    label = text[: bar.start()].rstrip(": ") if bar else ""
    if bar:
        text = f"{label}|{text[bar.end() :]}"
    if "%)" in text:
        text = _SHARE.sub(r"\1\2", text)
    if "fter " in text or "第" in text:
        text = _COUNT_FIRST.sub(r" \2 \1", text)
    text = _without_counters(_WRAPPER.sub(" ", _NOISE.sub("|", text)), line)
    head = _read_values(text, line)
    if not line.values and (_RECALLS.search(text) or _BEST.search(text)):
        return Line()
    if not line.values and line.step and line.step.word.endswith("s"):
        line.step = None  # how many there are
    if bar:
        _note_bar(line, label, Count(BAR, int(bar[1] or bar[3]), int(bar[2]) if bar[2] else None))
    elif line.values and not line.step:
        _note_bare_counters(line, text[:head])
    line.split = split.lastgroup if (split := _SPLIT.search(text, 0, head)) else None
    return line


def _whole(digits: str) -> int:
    return int(digits.replace(",", ""))


def _without_counters(text: str, line: Line) -> str:
    kept, end, step_rank = [], 0, len(_STEP_WORDS)
    for found in _COUNTER.finditer(text):
        word, plural, at, part, thousands, total = found.groups()
        word, before = word.lower(), text[end : found.start()]
        rank = _step_rank(word)
        if rank is None and (line.epoch or plural):
            continue
        if rank is not None and (part or (plural and (line.step or _LIMIT.search(before[-20:])))):
            continue
        word = NOT_STEPS if word == "round" else word + plural.lower()
        count = Count(word, _whole(at) * (1000 if thousands else 1), _whole(total) if total else None)
        if rank is None:
            line.epoch = count
        elif rank < step_rank:
            line.step, step_rank = count, rank
        end = found.end()
        # In `loss at step 5: 0.3`, the counter stands between a name and its number.
        kept.append(_PREPOSITION.sub("", before) if _VALUE.match(text, end) else before + "|")
    return "".join(kept) + text[end:]


@lru_cache(64)
def _step_rank(word: str) -> int | None:
    """None for an epoch."""
    return next((rank for rank, start in enumerate(_STEP_WORDS) if word.startswith(start)), None)


def _read_values(text: str, line: Line) -> int:
    """Returns where the first value starts."""
    head, end, split = len(text), 0, None
    for number in _NUMBER.finditer(text):
        before = text[max(end, number.start() - _LONGEST_GAP) : number.start()]
        gap, end = _gap(before), number.end()
        if gap.recalls:
            break
        name, split, digits = gap.name, gap.split or split, number[1]
        if not name or not (gap.is_linked or not digits.isdigit() or meaning(name).is_loss):
            continue
        if digits.isdigit() and (before.rstrip().endswith("[") or _FRACTION.match(text, number.start())):
            continue
        if split in ("val", "test") and not (its := meaning(name)).split and its.is_score:
            name = f"{split} {name}"
        head = min(head, number.start())
        line.values.setdefault(name, float(digits.replace(",", "")))
    return head


@lru_cache(4096)  # a log repeats its wording
def _gap(text: str) -> _Gap:
    link = _link_at_end(text)
    *before, last = _BREAK.split(text[: len(text) - len(link)])
    words = _NAME.search(last.strip())
    name = words[0].strip(" .") if words else ""
    if name.count("(") != name.count(")"):
        name = re.split("[()]", name)[-1].strip()
    context = "|".join(before)
    recalls = bool(_RECALLS.search(text) and (before or " " in text.strip())) or bool(_BEST.search(context))
    # `val_loss` speaks for itself alone, and `Val Loss` also for the `Acc` that follows it.
    splits = [*_SPLIT.finditer(context), *filter(None, map(_SPLIT.fullmatch, name.split()))]
    if _BEST.search(name) or len(name) > _LONGEST_NAME:
        name, splits = "", []
    return _Gap(name, bool(re.search("[:：=]", link)), splits[-1].lastgroup if splits else None, recalls)


def _link_at_end(text: str) -> str:
    name = text.rstrip(" \t\"'[:：=>-")
    return text[len(re.sub(" (?:is|was|of)$", "", name)) :]


def _note_bar(line: Line, label: str, bar: Count) -> None:
    if line.epoch and bar.total and line.epoch.total == bar.total and abs(line.epoch.at - bar.at) <= 1:
        return
    if not line.epoch and "epoch" in label.lower():
        line.epoch = bar._replace(word=BAR)
    elif not line.step:
        line.step = bar


def _note_bare_counters(line: Line, head: str) -> None:
    """Such as `[3/25][100/1583]`, or `[3, 2000]`."""
    found = _FRACTION.findall(head)
    counts = [Count(NOT_STEPS if share else BARE, int(at), int(total)) for at, total, share in found]
    if not counts and (bracketed := _BRACKETED.search(head)):
        counts = [Count(BARE, int(at)) for at in bracketed.groups() if at]
    if len(counts) > 1 and not line.epoch:
        line.epoch = counts[0]
    line.step = counts[-1] if counts else None
