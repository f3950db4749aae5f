import json
import random

import orjson
import pytest

from tests.support.files import CORPUS, REAL, needs_corpus
from tsmon.collect.saved.params import MAX_PARAMS, MAX_TEXT, TRIAL, clean, combine, parse_params
from tsmon.formats.rows import BadFile
from tsmon.frameworks.table import DEFAULT
from tsmon.model.params import format_param

FILES = ("training_args.bin", "args.json", "adapter_config.json", "config.json")
SECRET = "dummy0value0must0not0be0shown"


def params_of(directory):
    present = [name for name in FILES if (directory / name).exists()]
    return combine(DEFAULT, {name: parse_params(name, (directory / name).read_bytes()) for name in present})


def arguments(**values):
    return combine(DEFAULT, {"training_args.bin": clean(values)})


@pytest.mark.parametrize("root", [REAL, pytest.param(CORPUS, marks=needs_corpus)], ids=["real", "corpus"])
def test_every_real_file(root):
    paths = [path for path in root.rglob("*") if path.name in FILES and path.stat().st_size]
    assert len(paths) > 50
    for path in paths:
        params = combine(DEFAULT, {path.name: parse_params(path.name, path.read_bytes())})
        assert params and orjson.loads(orjson.dumps(params)) == params, path
        assert not [key for key in params if key.endswith("hub_token") or "id2label" in key], path
        if path.name == "training_args.bin":
            assert params["effective_batch_size"] % params["per_device_train_batch_size"] == 0, path
            assert params["eval_strategy"] in ("no", "steps", "epoch"), path
            assert "evaluation_strategy" not in params, path


def test_sweep_differs_in_learning_rate_alone():
    first, *others = [params_of(run) for run in sorted((REAL / "sweep").iterdir())]
    assert len(others) == 3
    for other in others:
        assert {key for key in first | other if first[key] != other[key]} - set(
            DEFAULT.params.bookkeeping
        ) == {"learning_rate"}


def test_real_token_is_dropped():
    directory = REAL / "odd-values"
    assert b"must-not-be-shown" in (directory / "training_args.bin").read_bytes()
    assert "must-not-be-shown" not in str(params_of(directory))


def test_real_adapter():
    params = params_of(next((REAL / "lora-sft").rglob("adapter_config.json")).parent)
    assert params["adapter.r"] == 4
    assert params["adapter.target_modules"] == sorted(params["adapter.target_modules"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_and_line_ends(encoding):
    data = (REAL / "sweep" / "lr-1e-3" / "config.json").read_bytes()
    recoded = data.decode().replace("\n", "\r\n").encode(encoding)
    assert parse_params("config.json", recoded) == parse_params("config.json", data)


@pytest.mark.parametrize(
    "data", [b"", b"[1]", b'{"a": ', bytes(99), b"version https://git-lfs", b"[" * 10**5]
)
def test_bad_json(data):
    with pytest.raises(BadFile):
        parse_params("args.json", data)


def test_cut_and_corrupt_json():
    data = next((REAL / "lora-sft").rglob("adapter_config.json")).read_bytes().rstrip()
    rng = random.Random(3)
    for _ in range(400):
        at = rng.randrange(len(data))
        with pytest.raises(BadFile):
            parse_params("args.json", data[:at])
        try:
            layer = parse_params("args.json", data[:at] + rng.randbytes(1) + data[at + 1 :])
        except BadFile:
            continue
        params = combine(DEFAULT, {"args.json": layer})
        assert orjson.loads(orjson.dumps(params)) == params


@pytest.mark.parametrize(
    "name",
    [
        *("token", "hub_token", "push_to_hub_token", "ms_hub_token", "HF_TOKEN", "hftoken", "use_auth_token"),
        *("swanlab_api_key", "apiKey", "wandb_key", "api_key_2", "aws_secret_access_key", "access_tokens"),
        *("password", "db_passwd", "client_secret", "credentials", "Authorization", "swanlab_webhook_url"),
    ],
)
def test_secret_names_at_any_depth(name):
    values = {
        name: SECRET,
        "nested": {"deeper": {name: {"value": SECRET}}},
        f"dotted.{name}": [SECRET],
        "services": [{name: SECRET}],
        "mixed": [1, {name: SECRET}],
        "argv": ["train.py", f"--{name}", SECRET],
        "command": f"train.py --{name} {SECRET} --seed 1",
        "repr": f"Arguments(seed=1, {name}='two {SECRET}')",
        "json": json.dumps({name: SECRET}),
        "url": f"https://example.org/data?{name}={SECRET}&page=1",
        "seed": 1,
    }
    params = clean(values)
    assert SECRET not in str(params)
    assert params["seed"] == 1
    assert params["command"].endswith("--seed 1")


@pytest.mark.parametrize(
    "text",
    [
        f"https://user:{SECRET}@example.org/model",
        f"https://{SECRET}@example.org/model",
        f"postgresql://user:a@b/{SECRET}@example.org/db",
        f"hf_{SECRET}",
        f"run_hf_{SECRET}",
        f"sk-proj-{SECRET}",
        f"ghp_{SECRET}",
        f"Bearer {SECRET}",
        f"https://example.org/blob?sv=1&sig={SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}",
        "x" * (MAX_TEXT - 25) + f" https://u:{SECRET}@example.org",
        "hf_" + "a" * (4 * MAX_TEXT - 30) + f" https://u:{SECRET}@example.org",
    ],
    ids=range(12),
)
def test_credentials_inside_values_and_names(text):
    assert SECRET[:8] not in str(clean({"note": text, "list": [[text]], text: 1}))


def test_settings_that_only_look_secret():
    values = {
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "eos_token_id": 2,
        "average_tokens_across_devices": True,
        "max_new_tokens": 64,
        "chars_per_token": 3.6,
        "num_key_value_heads": 2,
        "tokenizer_name": "gpt2",
        "mm_use_im_start_token": False,
        "prompt_key": "question",
        "modules": ["query", "key", "value"],
        "model": "https://example.org:8080/org/model@main",
        "output_dir": "out/task-classification-with-a-long-name/hf_model",
    }
    assert clean(values) == values


def test_values_are_flat_bounded_and_strict():
    params = clean(
        {
            "a": {"b": {"c": 1}, "id2label": {"0": "cat"}},
            "odd": [float("nan"), float("-inf"), 2**64, 10**5000, "\ud800", b"bytes"],
            "text": "x" * 10**6,
            "list": list(range(1000)),
            "table": {str(number): number for number in range(10**5)},
            "seed": 1,
        }
    )
    assert (params["a.b.c"], params["seed"]) == (1, 1)
    assert "a.id2label.0" not in params
    assert params["odd"] == ["NaN", "-Infinity", str(2**64), "…", "?", "…"]
    assert len(params["text"]) == MAX_TEXT
    assert params["list"][-1] == "… 936 more"
    assert len(params) == MAX_PARAMS


def test_layers_do_not_collide_and_trial_wins():
    batch = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1, "world_size": 1}
    params = combine(
        DEFAULT,
        {
            TRIAL: {"per_device_train_batch_size": 32},
            "training_args.bin": {"max_length": 1, **batch},
            "args.json": {"max_length": 9, "lora_rank": 8},
            "config.json": {"max_length": 2, "torch_dtype": "bfloat16"},
            "adapter_config.json": {"max_length": 3},
        },
    )
    assert [params[f"{prefix}max_length"] for prefix in ("", "model.", "adapter.")] == [1, 2, 3]
    assert (params["lora_rank"], params["model.dtype"], params["effective_batch_size"]) == (8, "bfloat16", 32)


def test_versions_agree():
    old = arguments(evaluation_strategy="epoch", no_cuda=True, warmup_ratio=0.1, warmup_steps=0)
    between = arguments(
        evaluation_strategy=None, eval_strategy="epoch", no_cuda=False, use_cpu=True, warmup_steps=0.1
    )
    assert old == between == arguments(eval_strategy="epoch", use_cpu=True, warmup_steps=0.1)


def test_deepspeed_configuration_appears_once():
    config = {"config": {"zero_optimization": {"stage": 3}}, "_stage": 3}
    params = arguments(hf_deepspeed_config=config, deepspeed_plugin={"hf_ds_config": config})
    assert params == {"deepspeed.zero_optimization.stage": 3}


@pytest.mark.parametrize(
    ("values", "size"),
    [
        ({"distributed_state": {"num_processes": 4}, "_n_gpu": 1}, 64),
        ({"distributed_state": {"num_processes": 1}, "_n_gpu": 2}, 32),
        ({"global_world_size": 2}, 32),
        ({"world_size": 4, "parallelism_config": {"tp_size": 2}}, 32),
        ({"world_size": 4, "accelerator_config": {"split_batches": True}}, 16),
        ({"local_rank": -1, "_n_gpu": 1}, 16),
        ({"local_rank": -1, "_n_gpu": 1, "per_gpu_train_batch_size": 3}, 6),
        ({"local_rank": 0, "_n_gpu": 1}, None),
        ({"local_rank": -1}, None),
        ({"world_size": 1, "auto_find_batch_size": True}, None),
        ({"world_size": "many"}, None),
    ],
)
def test_effective_batch_size(values, size):
    params = arguments(per_device_train_batch_size=8, gradient_accumulation_steps=2, **values)
    assert params.get("effective_batch_size") == size


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (3e-4, "3e-4"),
        (2.5e-5, "2.5e-5"),
        (1.2345678e-4, "1.2345678e-4"),
        (1e-2, "1e-2"),
        (0.999, "0.999"),
        (10.0, "10"),
        (0.0, "0"),
        (1e9, "1e9"),
        (True, "true"),
        (None, "none"),
        ("", '""'),
        (["q", 1e-3], "[q, 1e-3]"),
        (list(range(20)), "[0, 1, 2, 3, 4, 5, 6, 7, …]"),
    ],
)
def test_format_param(value, text):
    assert format_param(value) == text
