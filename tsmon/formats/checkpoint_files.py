"""What each file of a checkpoint is, by its name. An unknown name may be the user's own work.

This module also runs on ssh servers, sent as text: it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tsmon.model.disk import FileKind

# A model, a shard of one, or the index of its shards.
MODEL = re.compile(
    r"(model|adapter_model|(diffusion_)?pytorch_model|pytorch_model_fsdp)"
    r"(?P<shard>-[0-9]+-of-[0-9]+)?\.((?P<preferred>safetensors)|bin)(?P<index>\.index\.json)?"
)
# What a custom trainer may call its model.
OTHER_MODEL = re.compile(
    r"(?s)(?!.*(training_args|optim|scheduler|rng_state|scaler|random_states|sampler|dl_state))"
    r".*\.(safetensors|bin|pth?|ckpt|gguf|h5|msgpack|npz|onnx|pdparams)"
)
# Part of a model, but no model alone: sentence-transformers' later modules, and TRL's reference adapter.
PART_FOLDER = re.compile(r"[1-9][0-9]*_[A-Z]\w+|ref")
# Under ZeRO-3 the `model_states` are stubs, and the trained weights are in the `optim_states`.
ZERO_3_STUB = re.compile(r"zero_pp_rank_([0-9]+)_mp_rank_[0-9]+_model_states\.pt")
ZERO_SHARD = re.compile(r"\w*zero_pp_rank_([0-9]+)_mp_rank_[0-9]+_optim_states\.pt")
FSDP_SHARD = re.compile(r"__([0-9]+)_[0-9]+\.distcp")
FSDP_INDEX = ".metadata"
ADAPTER_CONFIG = "adapter_config.json"  # names the model without which the adapter is useless

# These are compiled on first use, as only a look at the disk use needs them.
_OPTIMIZER = r"(rank[0-9]+-of-[0-9]+-)?optimizer(_[0-9]+)?\.(pt|bin)|\w*optim_states\.pt"
_SETUP = (
    r"(trainer_state|args|config|modules|vocab|tokenizer|added_tokens|special_tokens_map|normalizer)\.json"
    r"|\w+_config\.json|config_sentence_transformers\.json|[\w.]+\.index\.json|chat_template\.(jinja|json)"
    r"|(training_args|scheduler)\.bin|(scheduler|scaler)\.pt|rng_state(_[0-9]+)?\.pth"
    r"|(vocab|merges)\.txt|(tokenizer|spiece|spm|sentencepiece\.bpe)\.model|\w+\.(tiktoken|spm)"
    r"|README\.md|latest|zero_to_fp32\.py|\.metadata|(modeling|configuration|tokenization|processing)_\w+\.py"
)
# DeepSpeed's, FSDP's, sentence-transformers' modules, and the reference adapter of TRL.
_FOLDER = r"global_step[0-9]+|(pytorch_model_fsdp|optimizer)_[0-9]+|[0-9]+_[A-Z]\w+|ref"


def file_kind(name: str) -> FileKind:
    """`name` is the path below the checkpoint. In a foreign folder it is still told what a file holds."""
    folder, _, base = name.rpartition("/")
    if re.fullmatch(_OPTIMIZER, base) or (FSDP_SHARD.fullmatch(base) and "optimizer" in folder):
        return "optimizer"
    if re.fullmatch(_SETUP, base):
        return "setup"
    is_weights = MODEL.fullmatch(base) or FSDP_SHARD.fullmatch(base) or base.endswith("model_states.pt")
    return "weights" if is_weights else "foreign"


def weights_in_optimizer(names: Sequence[str]) -> set[str]:
    """Of a checkpoint's files, ZeRO-3's partitions if the model was not gathered from them."""
    weights = (name.rpartition("/")[2] for name in names if file_kind(name) == "weights")
    if not all(map(ZERO_3_STUB.fullmatch, weights)):
        return set()
    return {name for name in names if ZERO_SHARD.fullmatch(name.rpartition("/")[2])}


def folder_kind(name: str) -> FileKind:
    return "setup" if re.fullmatch(_FOLDER, name) else "foreign"
