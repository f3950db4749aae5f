"""What the far side sends is checked, whatever it is. No server is needed."""

import random
import struct
import tracemalloc
import zlib

import pytest

from tsmon.sources.base import FileStat, Span, Unreachable
from tsmon.sources.ssh import mirror as ssh_mirror
from tsmon.sources.ssh.command import NeedsAnswer, Refused, login_failure
from tsmon.sources.ssh.mirror import Mirror
from tsmon.sources.ssh.requests import Requests
from tsmon.sources.ssh.wire import MAX_NOISE, Message, ProtocolError, WireDecoder, WireEncoder

MARK = WireEncoder().packets([])[0][:4]


def packed(plain, flush=zlib.Z_SYNC_FLUSH):
    packer = zlib.compressobj()
    stream = packer.compress(plain) + packer.flush(flush)
    pieces = [stream[start : start + 4000] for start in range(0, len(stream), 4000)]
    return b"".join(MARK + struct.pack(">H", len(piece)) + piece for piece in pieces)


def framed(text):
    return packed(struct.pack(">II", len(text), 0) + text)


@pytest.mark.parametrize("seed", range(10))
def test_messages_survive_any_splitting_and_noise_between_packets(seed):
    chance = random.Random(seed)
    sent = [
        Message(["data", index, "é\udcff\n"], chance.randbytes(chance.choice([0, 5, 20_000])) + MARK)
        for index in range(8)
    ]
    encoder, decoder = WireEncoder(), WireDecoder()
    noises = [b"", b"hello\n", MARK[:3], "größe".encode() * 500]
    stream = b"".join(chance.choice(noises) + packet for one in sent for packet in encoder.packets([one]))
    received, start = [], 0
    while start < len(stream):
        size = chance.choice([1, 2, 7, 5000])
        received += decoder.feed(stream[start : start + size])
        start += size
    assert received == sent


BAD_STREAMS = {
    "oversized packet": MARK + b"\xff\xff",
    "damaged data": MARK + b"\x00\x04junk",
    "oversized message": packed(struct.pack(">II", 2, 2**31)),
    "not JSON": framed(b"[" * 200_000),
    "is not JSON": framed(b"__import__('os')"),
    "not a list": framed(b"{}"),
    "stream that ends": packed(b"", zlib.Z_FINISH),
    "endless other output": b"y\n" * MAX_NOISE,
}


@pytest.mark.parametrize("complaint", BAD_STREAMS)
def test_a_bad_stream_is_refused(complaint):
    with pytest.raises(ProtocolError, match=complaint):
        list(WireDecoder().feed(BAD_STREAMS[complaint]))


def test_data_that_expands_hugely_is_refused_before_it_is_expanded():
    stream = packed(struct.pack(">II", 2, 50 << 20) + bytes(50 << 20))
    tracemalloc.start()
    with pytest.raises(ProtocolError):
        list(WireDecoder().feed(stream))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


@pytest.mark.parametrize(
    "fields",
    [
        ["file", "relative", None],
        ["file", "/a\0", None],
        ["file", "/\ud800", None],
        ["file", "/" + "a" * 10_000, None],
        ["file", 7, None],
        ["file", "/a", [-1, 0, 0, 0, ""]],
        ["file", "/a", [1, float("nan"), 0, 0, ""]],
        ["file", "/a", [1, 10**400, 0, 0, ""]],
        ["file", "/a", [1, "0", 0, 0, ""]],
        ["file", "/a", [1, 0, 0, 0, []]],
        ["file", "/a", [1, 0, 0]],
        ["root", "never asked for", "/a", "file", ""],
        ["root", "runs", "/a", [], ""],
    ],
)
def test_a_bad_listing_is_refused(fields):
    mirror = Mirror()
    mirror.followed["runs"] = None
    with pytest.raises(ProtocolError):
        mirror.note(fields)


@pytest.mark.parametrize("in_batches", [False, True])
def test_an_endless_listing_is_refused(monkeypatch, in_batches):
    monkeypatch.setattr(ssh_mirror, "MAX_LISTING", 100_000)
    mirror = Mirror()
    with pytest.raises(ProtocolError, match="too many files"):
        for index in range(1000):
            mirror.note(["file", f"/{index}", [1, 0, 0, 0, ""]])
            if in_batches:
                mirror.end_batch()


def test_the_news_always_brings_the_reader_up_to_date_and_repeats_nothing():
    chance = random.Random(0)
    mirror, truth, reader = Mirror(), {}, {}
    for _ in range(500):
        path, size = f"/{chance.randrange(5)}", chance.randrange(3)
        truth[path] = FileStat(size, 0, 0, 0) if size else None
        mirror.note(["file", path, truth[path]])
        mirror.end_batch()
        if chance.random() < 0.3:
            news = mirror.take_changes(False).files
            assert all(reader.get(path) != entry for path, entry in news.items())
            reader.update(news)
            assert all(reader.get(path) == entry for path, entry in truth.items())


@pytest.mark.parametrize(
    "message",
    [
        Message(["data", 0, True], b"x" * 11),
        Message(["data", 1, False]),
        Message(["digest", 0, 5]),
        Message(["error", 0, "2", "text"]),
        Message(["exec", "print(1)"]),
        Message([]),
    ],
)
def test_an_answer_must_fit_its_request(message):
    requests = Requests()
    requests.add("read", Span("/a", 0, 10))
    with pytest.raises(ProtocolError):
        requests.answer(message)


def test_an_answer_that_comes_after_all_is_harmless():
    requests = Requests()
    request = requests.add("read", Span("/a", 0, 10))
    requests.fail("gone")
    requests.answer(Message(["data", 0, False], b"late"))
    with pytest.raises(Unreachable, match="gone"):
        request.wait()


def test_the_cause_of_a_failed_login_is_told_rather_than_its_consequence():
    unknown = "ssh: Could not resolve hostname gpu9: Name or service not known"
    assert str(login_failure("gpu9", [unknown])) == unknown.removeprefix("ssh: ")
    jump = ["channel 0: open failed: connect failed: No route to host", "stdio forwarding failed"]
    assert str(login_failure("gpu9", [*jump, "Connection closed by UNKNOWN port 65535"])) == jump[0]
    assert str(login_failure("gpu9", ["\x1b[2Jbye"])) == "\\x1b[2Jbye"
    many = "Received disconnect from 127.0.0.1 port 22:2: Too many authentication failures"
    assert isinstance(login_failure("gpu9", [many, "Disconnected from 127.0.0.1 port 22"]), NeedsAnswer)
    assert not isinstance(login_failure("gpu9", [unknown]), Refused)
