"""What a Python script is for, going by its name, its arguments and its text. The script is never run.

This module also runs on ssh servers, sent as text: it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

_TRAINS = re.compile(
    r"(?i)(?<![a-z])(?:(?:pre)?train(?:er|ing)?|fine.?tun(?:e|ing)|sft|dpo|grpo|ppo|clm|mlm)(?![a-z])"
    r"(?![-_]data)"
)
_DOES_NOT_TRAIN = re.compile(
    r"(?i)(?<![a-z])(?:eval|infer|predict|generat|serv|bench|convert|merg|export|upload|download|prepar"
    r"|preprocess|tokeniz|quantiz|plot|(?:tests?|app|demo|chat)(?![a-z]))"
)
# These are compiled on first use, as most starts of tsmon meet no script.
_COMMENT = r"(?m)(?:^|\s)#.*"
# A script that trains has both of a pair. Gradients alone also serve to explain or attack a model.
_TRAINING_CALLS = (
    (r"(?i)trainer", r"(?<!model)\.(?:train|fit|hyperparameter_search)\((?!False)"),
    (r"\.backward\(", r"\.step\("),
)
_LEARNING_CALL = r"\.(?:train|fit|backward)\("
_BEFORE_VERB = r"^(?:.*\.(?!py$)|(?:run|main)[-_])"  # in the name of a script or module
_OTHER_CALL = r"\.(?:evaluate|predict|generate|eval)\(|no_grad|inference_mode"
_OTHER_MODE = r"(?:--)?(?:mode=)?(?:eval|evaluate|predict|test|infer|inference|serve)(?:[-_]only)?"
_NO_SAVES = r"save_strategy\W{1,6}no\W"
_OUTPUT_DIR = (
    r"(?:TrainingArguments|(?:SFT|DPO|GRPO|KTO|ORPO|RLOO|Reward)Config)\(\s*"
    r"(?:[^()]{0,2000}?\boutput_dir ?= ?)?([^\s,()=]{1,1024})\s*[,)]"
)
_STRING = r"""(["'])([^"'~\\\0]+)\1"""


class Script(NamedTuple):
    """What its text shows."""

    trains: bool = False
    does_other_work: bool = False  # it only evaluates or generates
    needs_flag: bool = False  # it trains only when told to
    saves: bool = True
    output_dir: str | None = None  # if that is written out in full


def read_script(text: str) -> Script:
    text = re.sub(_COMMENT, "", text)
    outputs = {_constant(value, text) for value in set(re.findall(_OUTPUT_DIR, text)[:10])}
    is_changed = re.search(r"\.output_dir ?\+?=[^=]", text)
    return Script(
        any(all(re.search(call, text) for call in pair) for pair in _TRAINING_CALLS),
        bool(re.search(_OTHER_CALL, text) and not re.search(_LEARNING_CALL, text)),
        bool(re.search(r"if \w+\.do_train\b", text)),
        not re.search(_NO_SAVES, text),
        outputs.pop() if len(outputs) == 1 and not is_changed else None,
    )


def trains(name: str, arguments: Sequence[str], script: Script) -> bool | None:
    """None where the signs are missing, or disagree."""
    flags = {argument.partition("=")[0].lstrip("-").replace("-", "_") for argument in arguments}
    if "do_train" in flags:
        return True
    if "eval_only" in flags or (script.needs_flag and flags & {"do_eval", "do_predict"}):
        return False
    # As in `trl sft`, the first argument may be the name of a command.
    is_named = bool(
        _TRAINS.match(re.sub(_BEFORE_VERB, "", name)) or any(map(_TRAINS.fullmatch, arguments[:1]))
    )
    if is_named_for_other_work(name):
        return None if script.trains else False
    if any(re.fullmatch(_OTHER_MODE, one) for one in arguments) or (
        script.does_other_work and not script.trains
    ):
        return None if script.trains or is_named else False
    return script.trains or is_named or None


def is_named_for_training(name: str) -> bool:
    return bool(_TRAINS.search(name)) and not is_named_for_other_work(name)


def is_named_for_other_work(name: str) -> bool:
    return bool(_DOES_NOT_TRAIN.search(name))


def _constant(expression: str, text: str) -> str | None:
    """The value of a string, or of a name at the top level that is given one string and nothing else."""
    if expression.isidentifier():
        values = re.findall(rf"(?m)^([ \t]*){expression} ?\+?= ?(.*)", text)
        expression = values[0][1].strip() if len(values) == 1 and not values[0][0] else ""
    string = re.fullmatch(_STRING, expression)
    return string[2] if string else None
