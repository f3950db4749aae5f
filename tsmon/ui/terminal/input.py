"""Turns the terminal's bytes into events, and gives them to the app one at a time.

A sequence that is not understood is dropped, and never taken for keys.
"""

from __future__ import annotations

import asyncio
import codecs
import re
from typing import Any

from textual import events
from textual.app import App
from textual.message import Message
from textual.message_pump import MessagePump
from textual.widgets import Input

from tsmon.ui.private import parse_input

_ESC = "\x1b"
_WHOLE = re.compile(
    r"\x1b\[200~(?P<paste>.*?)\x1b\[201~"
    r"|\x1b\](?P<report>[0-9][^\x07\x1b]*)(?:\x07|\x1b\\)"
    r"|(?!\x1b\[200~)\x1b\[\[?[0-?]*[ -/]*[@-~]"
    r"|\x1bO[@-~]",
    re.DOTALL,
)
_BEGUN = re.compile(r"\x1b(?:\[200~.*|\][0-9][^\x07\x1b]*\x1b?|\[[0-?]*[ -/]*|O|\])?\Z", re.DOTALL)
_BACKGROUND = re.compile(r"11;rgba?:([0-9a-f]{1,4})/([0-9a-f]{1,4})/([0-9a-f]{1,4})", re.IGNORECASE)
_EDITING_KEYS = {"\x1bb": "alt+b", "\x1bf": "alt+f", "\x1bd": "alt+d", "\x1b\x7f": "alt+backspace"}
_LUMA = (0.299, 0.587, 0.114)
_ESCAPE_WAIT = 0.025  # seconds; a key's sequence arrives in one piece, and no one notices this long
_SEQUENCE_WAIT = 0.3  # a report or a paste may be split between packets
_LONGEST_KEY = 30  # characters; Textual would read a longer sequence as so many keys
_LONGEST = 65_536  # characters held for the end of a paste
_TEXT_FIELD_ROUNDS = 3  # Enter in the palette leads to Submitted, then OptionSelected, then the command
_TIMEOUT = 0.5  # seconds; a widget that is being removed may never answer


class Background(Message):
    """The terminal's answer about its own colour."""

    def __init__(self, light: bool) -> None:
        super().__init__()
        self.light = light


class AltKey(Message):
    """Alt and a key send the same bytes as Esc and then that key. Only a text field takes them for Alt."""

    def __init__(self, key: str, character: str) -> None:
        super().__init__()
        self.together = [events.Key(key, None)]
        self.apart = [*_key(_ESC), *_key(character)]


class InputDecoder:
    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._held = ""

    @property
    def wait(self) -> float | None:
        """Seconds after which to call `flush`, when the input ended inside a sequence."""
        if not self._held:
            return None
        return _ESCAPE_WAIT if len(self._held) <= 2 and self._held != "\x1b[" else _SEQUENCE_WAIT

    def feed(self, data: bytes) -> list[Message]:
        text, self._held = self._held + self._utf8.decode(data), ""
        found: list[Message] = []
        at = 0
        while at < len(text):
            if whole := _WHOLE.match(text, at):
                found += _sequence(whole)
                at = whole.end()
            elif _BEGUN.match(text, at):
                self._held = text[at:] if len(text) - at < _LONGEST else "\x1b[200~"
                break
            elif key := _EDITING_KEYS.get(text[at : at + 2]):
                found.append(AltKey(key, text[at + 1]))
                at += 2
            else:
                found += _key(text[at])
                at += 1
        return found

    def flush(self) -> list[Message]:
        """No more came: it was the Esc key, perhaps followed by another, or else a broken sequence."""
        held, self._held = self._held, ""
        return [event for character in held for event in _key(character)] if len(held) <= 2 else []


def _key(character: str) -> list[Message]:
    return [events.Key("escape", _ESC)] if character == _ESC else parse_input(character)


def _sequence(match: re.Match[str]) -> list[Message]:
    if match["paste"] is not None:
        one_line = " ".join(match["paste"].split())
        return [events.Paste("".join(filter(str.isprintable, one_line)))]
    if match["report"] is not None:
        colour = _BACKGROUND.match(match["report"])
        if not colour:
            return []
        levels = (int(part, 16) / (16 ** len(part) - 1) for part in colour.groups())
        return [Background(sum(level * weight for level, weight in zip(levels, _LUMA, strict=True)) > 0.5)]
    if len(match[0]) > _LONGEST_KEY:
        return []
    try:
        found = parse_input(match[0])
    except (ValueError, OverflowError):  # the shape of a known sequence, with impossible numbers
        return []
    wanted = (events.Key, events.MouseEvent, events.CursorPosition)
    return found if len(found) == 1 and isinstance(found[0], wanted) else []


async def deliver(app: App[Any], event: Message) -> None:
    """Post an event, and wait until it and the messages that it caused have been handled.

    Over a slow link, several keys arrive together. Textual would send them all to the widget that has the
    focus now, though the first may move it, and would insert typed text before a Backspace among it.
    """
    in_text_field = bool(app.screen_stack) and isinstance(app.focused, Input)
    if isinstance(event, AltKey):
        for key in event.together if in_text_field else event.apart:
            await deliver(app, key)
        return
    if in_text_field and not (isinstance(event, events.Key) and event.is_printable):
        await searched(app)  # Enter must choose among the results for all that was typed
    app.post_message(event)
    await _caught_up(app)
    for _ in range(_TEXT_FIELD_ROUNDS if in_text_field else 1):
        await _bubbled(app)


async def searched(app: App[Any]) -> None:
    """Wait for the command palette's search."""
    searches = (worker.wait() for worker in app.workers if worker.node is app.screen)
    await asyncio.gather(*searches, return_exceptions=True)


async def _bubbled(app: App[Any]) -> None:
    if app.screen_stack:
        for node in (app.focused or app.screen).ancestors_with_self:
            await _caught_up(node)


async def _caught_up(node: MessagePump) -> None:
    done = asyncio.Event()
    if node.call_later(done.set):
        timer = asyncio.get_running_loop().call_later(_TIMEOUT, done.set)
        await done.wait()
        timer.cancel()
