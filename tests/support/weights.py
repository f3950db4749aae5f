"""Model files in their real formats, with a few bytes in place of tensors."""

import io
import json
import zipfile

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9000\n"


def safetensors(size=64, tensors=1):
    spans = {f"layer.{n}": [n * size, (n + 1) * size] for n in range(tensors)}
    table = {name: {"dtype": "U8", "shape": [size], "data_offsets": span} for name, span in spans.items()}
    header = json.dumps({"__metadata__": {"format": "pt"}, **table}).encode()
    return len(header).to_bytes(8, "little") + header + b"w" * size * tensors


def torch_file(size=9000):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("archive/data/0", b"w" * size)
    return data.getvalue()


def sharded(count=3):
    shards = {f"model-{n:05}-of-{count:05}.safetensors": safetensors() for n in range(1, count + 1)}
    index = {"weight_map": {f"layer.{n}": name for n, name in enumerate(shards)}}
    return {**shards, "model.safetensors.index.json": json.dumps(index).encode()}


def write_files(folder, files):
    """A value of None leaves the file out, and a str makes it a link."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(data, str):
            (folder / name).symlink_to(data)
        elif data is not None:
            (folder / name).write_bytes(data)


def with_weights(folder):
    """Give every checkpoint in it a model."""
    for state in folder.rglob("checkpoint-*/trainer_state.json"):
        state.with_name("model.safetensors").write_bytes(safetensors())
    return folder
