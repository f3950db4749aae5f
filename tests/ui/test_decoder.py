import random

import pytest
from textual import events

from tsmon.ui.terminal.input import InputDecoder


def keys(messages):
    return [message.key for message in messages if isinstance(message, events.Key)]


def test_input_cut_anywhere_reads_the_same():
    data = "j\x1b[A\x1bOB\x1b[6~学\x1b[Z\x1b]11;rgb:00/00/00\x1b\\\x1b[200~q\x1b[201~\x1b[3;7R\r".encode()
    for cut in range(len(data)):
        decoder = InputDecoder()
        found = decoder.feed(data[:cut]) + decoder.feed(data[cut:])
        assert keys(found) == ["j", "up", "down", "pagedown", "学", "shift+tab", "enter"]
        assert len(found) == 10 and decoder.wait is None


def test_escape_is_quick_and_keeps_the_key_after_it():
    decoder = InputDecoder()
    assert decoder.feed(b"\x1b") == [] and decoder.wait < 0.05
    assert keys(decoder.flush()) == ["escape"]
    assert keys(decoder.feed(b"\x1bc\x1b\x1b[B")) == ["escape", "c", "escape", "down"]


@pytest.mark.parametrize("debris", [b"\x1b[200~never ends", b"\x1b]11;rgb", b"\x1b[12;"])
def test_an_unfinished_sequence_does_not_swallow_later_keys(debris):
    decoder = InputDecoder()
    assert decoder.feed(debris) + decoder.flush() == []
    assert keys(decoder.feed(b"q")) == ["q"]


def test_random_sequences_never_raise():
    chance = random.Random(0)
    parts = [b"\x1b[", b"\x1b[<", b"\x1b]", b";", b";", b":", b"0", b"1", b"48", b"9" * 9, b"-", b"\xff"]
    decoder = InputDecoder()
    for _ in range(1000):
        decoder.feed(b"\x1b[" + b"".join(chance.choices(parts, k=5)) + bytes([chance.choice(b"MmuR~tyA")]))
    decoder.flush()
    assert keys(decoder.feed(b"q")) == ["q"]
