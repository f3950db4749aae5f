"""LLaMA-Factory's `trainer_log.jsonl`, ms-swift's `logging.jsonl`, and a callback's own JSON lines."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping
from typing import NamedTuple

from tsmon.formats.json_text import check_start, loads
from tsmon.formats.rows import BadFile, LogFacts, Row, numbers

SWIFT_STEP = "global_step/max_steps"
_MEGATRON_STEP = "iteration"

_LONGEST_LINE = 1 << 20  # only ms-swift's closing report, which repeats the history, is longer
_MAX_STEP = 2**63 - 1
_BOOKKEEPING = frozenset(
    ("step", "global_step", "current_steps", "total_steps", "percentage", "elapsed_time", "remaining_time")
) | {"max_steps"}
_FACTORY_NAMES = {
    "lr": "learning_rate",
    "accuracy": "rewards/accuracies",
    "throughput": "train_tokens_per_second",
    "total_tokens": "num_input_tokens_seen",
}
# LLaMA-Factory adds these to every line, even to one with no metric.
_FACTORY_EXTRAS = frozenset(
    ("epoch", "train_tokens_per_second", "num_input_tokens_seen", "vram_allocated", "vram_reserved")
)
_SWIFT_REPORT_KEYS = ("model_parameter_info", "model_info", "last_model_checkpoint", "train_dataset")
_FRACTION = re.compile(r"([0-9]{1,18})/([0-9]{1,18})")
_CLOCK = re.compile(r"(?:([0-9]{1,5}) days?, )?([0-9]{1,5}):([0-9]{2}):([0-9]{2})(?:\.[0-9]{1,9})?")
_UNITS = re.compile(r"(?:([0-9]{1,5})d ?)?(?:([0-9]{1,5})h ?)?(?:([0-9]{1,5})m ?)?(?:([0-9]{1,9})s)?")


class StepRecord(NamedTuple):
    """A logged dict that includes its step."""

    step: int
    max_steps: int | None
    elapsed: float | None
    values: dict[str, float]


class JsonlParser:
    def __init__(self) -> None:
        self.facts = LogFacts()
        self._pending = bytearray()
        self._too_long = False
        self._line_number = 0
        self._known = False  # some line was a training row, or ms-swift's report
        self._relaunched = False
        self._closed = False
        self._loss_step = -1

    def feed(self, data: bytes) -> list[Row]:
        *endings, rest = data.split(b"\n")
        rows = []
        for ending in endings:
            self._extend(ending)
            self._line_number += 1
            if not self._too_long and (row := self._read(bytes(self._pending))):
                rows.append(row)
            self._pending.clear()
            self._too_long = False
        self._extend(rest)
        return rows

    def _extend(self, part: bytes) -> None:
        if len(self._pending) + len(part) > _LONGEST_LINE:
            self._too_long = True
            self.facts.foreign = not self._known
        elif not self._too_long:
            self._pending += part

    def _read(self, line: bytes) -> Row | None:
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        if not line:
            return None
        if self._line_number == 1 and line.startswith(b"version https://git-lfs"):
            self._known = True
            try:
                check_start(line)
            except BadFile as error:
                self.facts.damage = str(error)
            return None
        try:
            content = self._decode(line)
            record = step_record(content) if isinstance(content, dict) else None
        except BadFile as error:
            self._damage(str(error))
            return None
        if record or (isinstance(content, dict) and any(key in content for key in _SWIFT_REPORT_KEYS)):
            self._known = True
        self.facts.foreign = not self._known
        return self._row(record) if record else None

    def _decode(self, line: bytes) -> object:
        try:
            return loads(line)
        except BadFile:
            self._damage("not JSON")
        # A job that died in mid-line leaves the next launch's first line appended to the partial one.
        try:
            return loads(line[max(line.rfind(b'{"'), 0) :])
        except BadFile:
            return None

    def _damage(self, cause: str) -> None:
        self.facts.damage = self.facts.damage or f"line {self._line_number:,}: {cause}"

    def _row(self, record: StepRecord) -> Row | None:
        step, max_steps, elapsed, values = record
        facts = self.facts
        trained = (
            "epoch" in values or "loss" in values or ("eval_loss" in values and 0 < (facts.step or 0) <= step)
        )
        measured = not values.keys() <= _FACTORY_EXTRAS
        if not trained:  # an evaluation-only job, whose steps count batches
            return Row(0, values) if measured and facts.step is None else None
        clock_restarted = elapsed is not None and facts.elapsed is not None and elapsed < facts.elapsed
        repeated = "loss" in values and step <= self._loss_step
        if self._closed and step == facts.step and "loss" not in values:
            return None  # measured after training, perhaps on other weights
        if clock_restarted or repeated or step < (facts.step or 0):
            self._relaunched, self._loss_step = True, -1
        facts.step, facts.elapsed, facts.max_steps = step, elapsed, max_steps or facts.max_steps
        self._closed = not measured and step == max_steps
        if not measured:
            return None
        if "loss" in values:
            self._loss_step = step
        new_launch, self._relaunched = self._relaunched, False
        return Row(step, values, elapsed=elapsed, new_launch=new_launch)


def step_record(content: Mapping[str, object]) -> StepRecord | None:
    """What a line says, or None if it is no training row. Raises BadFile."""
    step: object
    total: object
    fraction = content.get(SWIFT_STEP, content.get(_MEGATRON_STEP))
    if isinstance(fraction, str) and (match := _FRACTION.fullmatch(fraction)):
        step, total = int(match[1]), int(match[2])
    elif "total_steps" in content:
        step, total = content.get("current_steps", content.get("step")), content["total_steps"]
    elif "loss" in content or "eval_loss" in content or "train_runtime" in content:
        step, total = content.get("global_step", content.get("step")), content.get("max_steps")
    else:
        return None
    if type(step) is not int or not 0 <= step <= _MAX_STEP:
        return None
    values = numbers({key: value for key, value in content.items() if key not in _BOOKKEEPING})
    if "current_steps" in content:
        if values.get("total_tokens") == 0:  # tokens were not being counted
            del values["total_tokens"]
            values.pop("throughput", None)
        values = {_FACTORY_NAMES.get(name, name): value for name, value in values.items()}
    max_steps = total if type(total) is int and 0 < total <= _MAX_STEP else None
    return StepRecord(step, max_steps, _seconds(content.get("elapsed_time")), values)


def _seconds(text: object) -> float | None:
    """Reads `2 days, 1:02:03` and `2d 1h 2m 3s`."""
    if not isinstance(text, str) or not text:
        return None
    match = _CLOCK.fullmatch(text) or _UNITS.fullmatch(text)
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
