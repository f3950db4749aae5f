import argparse
import collections
import os
import pathlib
import pickle
import random
import sys
import uuid
import zipfile

import orjson
import pytest

from tests.support.files import REAL
from tests.support.pickles import pickle_of, torch_zip
from tsmon.collect.saved.params import combine, parse_params
from tsmon.formats.json_text import Unfinished
from tsmon.formats.rows import BadFile
from tsmon.formats.training_args import MAX_BYTES, parse_training_args
from tsmon.frameworks.table import DEFAULT

WHOLE = (REAL / "sweep" / "lr-1e-3" / "training_args.bin").read_bytes()


def parse(value, protocol=2):
    return parse_training_args(torch_zip(pickle.dumps(value, protocol)))


def test_real_file():
    arguments = parse_training_args(WHOLE)
    assert arguments["learning_rate"] == 1e-3
    assert arguments["lr_scheduler_type"] == "linear"
    assert arguments["load_best_model_at_end"] is True
    assert arguments["distributed_state"]["num_processes"] == 1


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_objects_become_plain_values(protocol):
    arguments = argparse.Namespace(
        path=pathlib.PurePosixPath("/data/out"),
        member=uuid.SafeUUID.unsafe,
        modules={"q"},
        betas=(0.9, 0.95),
        ordered=collections.OrderedDict(a=1),
        inner=argparse.Namespace(big=2**70, text="é"),
        function=os.path.join,
    )
    assert parse(arguments, protocol) == {
        "path": "/data/out",
        "member": -1,
        "modules": ["q"],
        "betas": [0.9, 0.95],
        "ordered": {"a": 1},
        "inner": {"big": 2**70, "text": "é"},
        "function": "posixpath.join",
    }


def test_set_has_one_order():
    assert parse({"modules": set("qkvo")}) == {"modules": list("koqv")}


def test_format_of_torch_before_zip():
    headers = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    data = b"".join(pickle.dumps(header, 2) for header in headers) + pickle_of(WHOLE) + pickle.dumps([], 2)
    assert parse_training_args(data) == parse_training_args(WHOLE)


def test_command_in_the_pickle_is_not_run(tmp_path):
    marker = tmp_path / "marker"

    class Command:
        def __reduce__(self):
            return os.system, (f"touch '{marker}'",)

    pickled = pickle.dumps(argparse.Namespace(seed=1, hook=Command()), 2)
    assert parse_training_args(torch_zip(pickled))["seed"] == 1
    assert not marker.exists()
    pickle.loads(pickled)
    assert marker.exists()


def test_module_in_the_pickle_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Arguments: pass")
    monkeypatch.syspath_prepend(tmp_path)
    pickled = b"\x80\x02cplanted\nArguments\n)\x81}X\x04\0\0\0seedK\x07sb."
    assert parse_training_args(torch_zip(pickled)) == {"seed": 7}
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("data", "kind", "cause"),
    [
        (b"", Unfinished, "empty"),
        (bytes(5000), Unfinished, "zero bytes"),
        (WHOLE[:3000], Unfinished, "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", BadFile, "Git LFS pointer"),
        (b"{}", BadFile, "not a file that torch saved"),
        (WHOLE + bytes(MAX_BYTES), BadFile, "larger than 2 MiB"),
        (torch_zip(b"", name="notes.txt"), BadFile, "not one that torch saved"),
        (torch_zip(bytes(MAX_BYTES + 1), zipfile.ZIP_DEFLATED), BadFile, "unpacks to more"),
        (torch_zip(b"N.", zipfile.ZIP_BZIP2), BadFile, "compressed"),
        (torch_zip(pickle.dumps([1], 2)), BadFile, "no training arguments"),
        (torch_zip(b"N" * 300_000 + b"."), BadFile, "far more"),
        (torch_zip(b"\x82\x01."), BadFile, "EXT1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_gives_its_cause(data, kind, cause):
    with pytest.raises(kind, match=cause):
        parse_training_args(data)


def test_shared_references_cannot_blow_up():
    value = [0]
    for _ in range(10):
        value = [value] * 50
    with pytest.raises(BadFile, match="expands"):
        parse({"value": value})


def test_cycles_and_depth_are_cut():
    arguments = argparse.Namespace(seed=1)
    arguments.owner = arguments
    assert parse(arguments)["seed"] == 1
    deep = b"}X\x01\0\0\0a" + b"]" * 50_000 + b"a" * 49_999 + b"s."
    assert str(parse_training_args(torch_zip(deep))).count("[") == 12


def test_every_cut_is_refused():
    for size in range(0, len(WHOLE), 7):
        with pytest.raises(BadFile):
            parse_training_args(WHOLE[:size])


def corrupt(data, rng):
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(damaged))
        damaged[start : start + rng.choice((0, 1, 1, 1, 9))] = rng.randbytes(rng.choice((0, 1, 1, 1)))
    return bytes(damaged)


def test_corrupt_archive_is_refused_or_read_right():
    rng, expected = random.Random(1), parse_training_args(WHOLE)
    for _ in range(1000):
        try:
            arguments = parse_training_args(corrupt(WHOLE, rng))
        except BadFile:
            continue
        assert arguments == expected


@pytest.mark.filterwarnings("ignore:.*invalid .*escape")
def test_corrupt_pickle_is_refused_or_gives_strict_json():
    rng, pickled, read = random.Random(2), pickle_of(WHOLE), 0
    for _ in range(600):
        try:
            layer = parse_params("training_args.bin", torch_zip(corrupt(pickled, rng)))
        except BadFile:
            continue
        params = combine(DEFAULT, {"training_args.bin": layer})
        assert orjson.loads(orjson.dumps(params)) == params
        read += 1
    assert 0 < read < 600
