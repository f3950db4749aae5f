"""What kind of program failed, where its log has an error and no row to show that it trains."""

from __future__ import annotations

import re

from tsmon.formats.rows import Program
from tsmon.formats.scripts import is_named_for_other_work, is_named_for_training

_TRAINER_CODE = re.compile(
    rb"transformers/(?:trainer|training_args|hf_argparser)|/(?:trl|llamafactory|axolotl|swift)/|rainer\.train\("
)
_TORCH_CODE = re.compile(rb'File "[^"\n]{0,500}/(?:torch|transformers|accelerate|deepspeed|peft)/')
# In a traceback's first frame, torchrun's report, argparse's complaint, and a shell's or DeepSpeed's command.
_SCRIPT = re.compile(
    rb'([\w-]{1,80})\.py(?:", line [0-9]+, in <module>| FAILED|: error: )'
    rb"|(?:  (?:python[0-9.]*|torchrun|deepspeed|accelerate) |/python[0-9.]*', )"
    rb"[^\n]{0,300}?([\w-]{1,80})\.py\b"
)


def scripts_in(output: bytes) -> str:
    """Their names, joined by spaces."""
    found = _SCRIPT.finditer(output) if b".py" in output else ()
    return " ".join((script[1] or script[2]).decode() for script in found)


def program_in(output: bytes) -> Program:
    if _TRAINER_CODE.search(output):
        return Program.TRAINER
    names = scripts_in(output)
    if is_named_for_training(names):
        return Program.TRAINING_SCRIPT
    if not _TORCH_CODE.search(output):
        return Program.UNKNOWN
    return Program.OTHER_TORCH if is_named_for_other_work(names) else Program.TORCH
