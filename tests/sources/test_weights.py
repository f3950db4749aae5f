"""Which checkpoints hold a whole model, and whether a run's own directory does."""

import os

import pytest

from tests.support.files import REAL, history, write_checkpoint
from tests.support.live import read_run
from tests.support.sshd import needs_sshd, serving
from tests.support.weights import LFS_POINTER, safetensors, sharded, torch_file, write_files
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.poller import StorePoller
from tsmon.sources.store import TimedStore

OLD = 1_700_000_000
MODEL, SHARD, INDEX = "model.safetensors", "model-00003-of-00003.safetensors", "model.safetensors.index.json"
STUB = "global_step50/zero_pp_rank_{}_mp_rank_00_model_states.pt".format
PARTITION = "global_step50/bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt".format
ZERO_3 = {name(rank): torch_file() for name in (STUB, PARTITION) for rank in range(3)}
FSDP = {
    f"pytorch_model_fsdp_0/{name}": torch_file() for name in ("__0_0.distcp", "__1_0.distcp", ".metadata")
}
WHOLE = {
    "one file": {MODEL: safetensors()},
    "a long header": {MODEL: safetensors(tensors=300)},
    "torch": {"pytorch_model.bin": torch_file()},
    "written by torch itself": {"pytorch_model.bin": (REAL / "plain/training_args.bin").read_bytes()},
    "shards": sharded(),
    "an old index beside one file": {INDEX: sharded()[INDEX], MODEL: safetensors()},
    "an adapter": {"adapter_model.safetensors": safetensors()},
    "a named adapter": {"french/adapter_model.bin": torch_file()},
    "a custom name": {"policy.pt": torch_file()},
    "a torn file of the user's": {MODEL: safetensors(), "ema.pt": b""},
    "a link": {"blob": safetensors(), MODEL: "blob"},
    "ZeRO-2": {"global_step50/mp_rank_00_model_states.pt": torch_file()},
    "ZeRO-3": ZERO_3,
    "FSDP": FSDP,
    "modules": {MODEL: safetensors(), "1_Pooling/config.json": b"{}", f"2_Dense/{MODEL}": safetensors()},
}
BROKEN = {
    "nothing": {"optimizer.pt": torch_file(), "rank0-of-2-optimizer.pt": torch_file(), "README.md": b"x"},
    "empty": {MODEL: b""},
    "cut short": {MODEL: safetensors()[:-1]},
    "cut in its header": {MODEL: safetensors(tensors=300)[:6000]},
    "no tensors": {"adapter_model.safetensors": safetensors(tensors=0)},
    "torch, cut short": {"pytorch_model.bin": torch_file()[:5000]},
    "zeros": {MODEL: bytes(100)},
    "a pointer": {MODEL: LFS_POINTER},
    "a dangling link": {MODEL: "gone"},
    "a shard missing": sharded() | {SHARD: None},
    "a shard cut short": sharded() | {SHARD: safetensors()[:-9]},
    "no index": sharded() | {INDEX: None},
    "a torn index": sharded() | {INDEX: b'{"weight_map": {'},
    "an empty folder": {"global_step50/latest": b"x"},
    "ZeRO-3 without a partition": ZERO_3 | {PARTITION(2): None},
    "ZeRO-3 without a rank": ZERO_3 | {PARTITION(1): None, STUB(1): None},
    "FSDP, unfinished": FSDP | {"pytorch_model_fsdp_0/.metadata": None},
    "a module alone": {f"2_Dense/{MODEL}": safetensors()},
    "a module cut short": {MODEL: safetensors(), f"2_Dense/{MODEL}": b""},
    "the reference adapter alone": {"ref/adapter_model.safetensors": safetensors()},
}


@pytest.mark.parametrize("case", [*WHOLE, *BROKEN])
def test_a_checkpoint_has_weights_only_if_they_are_whole(tmp_path, case):
    write_files(write_checkpoint(tmp_path, 50).parent, (WHOLE | BROKEN)[case])
    assert read_run(tmp_path).weightless == (set() if case in WHOLE else {50})


def with_a_rank_missing(run):
    write_files(write_checkpoint(run, 50).parent, ZERO_3)
    write_files(write_checkpoint(run, 100).parent, ZERO_3 | {PARTITION(2): None, STUB(2): None})
    write_files(write_checkpoint(run, 150).parent, {MODEL: safetensors()})  # smaller, but proven whole
    write_files(write_checkpoint(run, 200).parent, BROKEN["a shard missing"])


def test_where_the_format_does_not_tell_the_other_checkpoints_do(tmp_path):
    with_a_rank_missing(tmp_path)
    assert read_run(tmp_path).weightless == {100, 200}


@needs_sshd
def test_over_ssh_the_answer_is_the_same(tmp_path):
    with_a_rank_missing(tmp_path / "run")
    with serving(tmp_path / "ssh") as server:
        server.add_host("box")
        assert read_run(f"box:{tmp_path}/run").weightless == {100, 200}


def test_weights_that_are_written_in_place_are_looked_at_again(tmp_path):
    state = write_checkpoint(tmp_path, 50)
    models = [tmp_path / MODEL, state.with_name(MODEL)]
    poller = StorePoller(TimedStore(DiskStore()))
    poller.follow([str(tmp_path)])
    for data, weightless in ((safetensors()[:-9], True), (safetensors(), False)):
        for model in models:
            model.write_bytes(data)
        poller.check(map(str, models))
        files = poller.poll().files
        assert files[str(state)].weightless == files[str(models[0])].weightless == weightless


@pytest.mark.parametrize(
    ("case", "seconds", "max_steps", "expected"),
    [
        ("shards", 30, 100, True),
        ("shards", -30, 100, False),  # left by an earlier training
        ("shards", 86400, 100, False),  # or by a later one
        ("shards", 30, 200, False),  # copied there for the Hub, in the middle of training
        ("a shard missing", 30, 100, False),
        ("a custom name", 30, 100, False),
    ],
)
def test_a_final_model_is_whole_and_of_this_training(tmp_path, case, seconds, max_steps, expected):
    write_checkpoint(tmp_path, 100, history(100), OLD, max_steps=max_steps)
    write_files(tmp_path, (WHOLE | BROKEN)[case])
    for path in tmp_path.glob("*.*"):
        os.utime(path, (OLD + seconds, OLD + seconds))
    assert read_run(tmp_path).has_final_model == expected
    is_broken = case == "a shard missing"
    assert any("not whole" in remark for remark in read_run(tmp_path).remarks) == is_broken
