import random

import pytest

from tsmon.collect.files import Files
from tsmon.collect.on_demand.output import LogPlace, OutputReader, Search, search
from tsmon.formats.console.display import LONGEST_LINE, lines_of

SECRET = "dummy0value0must0not0be0shown"


class Counting(Files):
    bytes_read = 0

    def read(self, path, start, size):
        data = super().read(path, start, size)
        self.bytes_read += len(data)
        return data


def bar(step, total=100):
    return f"\r{step * 100 // total:3}%|██▌  | {step}/{total} [00:01<00:09, 1.00it/s]"


def shown(output):
    data = output.encode(errors="surrogateescape")
    return [line.text for line in lines_of(data, 0, 0, len(data))]


def excerpt(reader, path, offset=None, lines=50):
    return list(reader.excerpts(LogPlace(str(path), offset, lines)))[-1]


def found(path, words, offset, *directions):
    return list(search(Files(), Search(str(path), words, offset, directions)))[-1].found


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("a\r\n\r\nb\r\r\nc", ["a", "", "b", "c"]),
        (bar(1) + bar(2) + "\r     \rrow\n" + bar(2) + bar(3), ["row", "3% 3/100 [00:01<00:09, 1.00it/s]"]),
        (bar(1) + bar(2) + "Traceback\n", ["2% 2/100 [00:01<00:09, 1.00it/s]", "Traceback"]),
        (bar(1) + "warning" + bar(2) + "\r   \rrow", ["1% 1/100 [00:01<00:09, 1.00it/s]", "warning", "row"]),
        ("".join(f"\n{bar(step, 4)}\x1b[A" for step in range(5)), ["", "100% 4/4 [00:01<00:09, 1.00it/s]"]),
        ("got 9 MB\rgot 10 MB\rgot 11 MB\rdone\n", ["got 11 MB", "done"]),
        ("\x1b[31mred\x1b[0m\x1b]52;c;aGk=\x07\x1b[2J\ttext \udcff", ["red     text \ufffd"]),
        ("\0" * 99 + "after a truncation", ["after a truncation"]),
        (f"token=\x1b[1m{SECRET}\x1b[0m", ["token=***"]),
        ("-----BEGIN PRIVATE KEY-----\n" + "aB3/" * 16 + "\n" + "aB3/" * 4 + "a==\n", ["***"] * 3),
    ],
)
def test_what_is_shown(output, expected):
    assert shown(output) == expected


@pytest.mark.parametrize("padding", range(LONGEST_LINE - 40, LONGEST_LINE, 8))
def test_a_secret_at_the_cut_of_a_long_line(padding):
    (line,) = shown("x" * padding + f" https://u:{SECRET}@example.org")
    assert SECRET[:4] not in line and line.endswith("…")


def test_reading_in_chunks_loses_and_repeats_nothing(tmp_path):
    rng, path = random.Random(0), tmp_path / "job.log"
    pieces = [
        rng.choice([bar(n % 100), f"\rrow {n} é\n", "x" * rng.randrange(400) + "\r\n"]) for n in range(4000)
    ]
    pieces.insert(2000, "y" * 150_000 + "\n")
    path.write_bytes("".join(pieces).encode())
    assert [line.text for line in excerpt(OutputReader(Files()), path, 0, 10**6).lines] == shown(
        "".join(pieces)
    )


def test_of_gigabytes_only_the_end_is_read_and_then_only_what_is_new(tmp_path):
    path, files = tmp_path / "job.log", Counting()
    with path.open("wb", buffering=0) as log:
        log.seek(5 << 30)
        log.write(b"line\n" * 20_000)
        reader = OutputReader(files)
        assert excerpt(reader, path).lines[-1].text == "line" and files.bytes_read < 200_000
        files.bytes_read = 0
        excerpt(reader, path)
        assert files.bytes_read == 0
        log.write(b"more")
        assert excerpt(reader, path).lines[-1].text == "more" and files.bytes_read < 200


@pytest.mark.parametrize("again", ["new\n", "a new and longer one\n"])
def test_a_log_that_is_written_anew(tmp_path, again):
    path, reader = tmp_path / "job.log", OutputReader(Files())
    path.write_text("the old one\n")
    excerpt(reader, path)
    path.write_text(again)
    assert [line.text for line in excerpt(reader, path).lines] == [again.strip()]


def test_the_last_lines_stay_when_the_log_goes(tmp_path):
    path, reader = tmp_path / "job.log", OutputReader(Files())
    path.write_text("kept\n")
    before = excerpt(reader, path)
    path.unlink()
    assert excerpt(reader, path) == before._replace(problem="job.log: No such file or directory")


def test_searching_both_ways(tmp_path):
    path, filler = tmp_path / "job.log", b"nothing here\n" * 100_000
    first = "\x1b[1mÉ\x1b[0mcho one\n".encode()
    path.write_bytes(first + filler + f"écho two password={SECRET}\n".encode() + filler)
    second = len(first + filler)
    assert found(path, "ÉCHO", 0, 1) == 0
    assert found(path, "écho", 1, 1) == second
    assert found(path, "écho", second, -1) == 0
    assert found(path, "écho", second + 1, 1) is None
    assert found(path, "écho", second + 1, 1, -1) == second
    assert found(path, SECRET, 0, 1) is None
    assert found(path, "password=***", 0, 1) == second
