"""The two streams: data on stdout, and lines for people on stderr."""

from __future__ import annotations

import os
import re
import sys
from typing import TextIO

from tsmon.text import printable


class UsageError(Exception):
    """The command cannot be carried out: exit code 2. The text, if any, is one line for the user."""


def say(message: str) -> None:
    """One line on stderr. Names in it may be raw."""
    write_stderr(f"tsmon: {printable(message)}\n")


def without_urls(message: str) -> str:
    """For a usage error, as a URL that was meant for `--notify` is a secret wherever it was typed."""
    return re.sub(r"(--notify=|://)[^\s]*?(?=[':]?(?:\s|$))", r"\1...", message)


def write_stderr(text: str) -> None:
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        silence(sys.stderr)


def emit(data: str | bytes) -> bool:
    """Write to stdout now. False if nobody reads it any more, which is no error."""
    try:
        if isinstance(data, str):
            sys.stdout.write(data)
        else:
            while data:  # under PYTHONUNBUFFERED, Ctrl-Z cuts a write short
                data = data[sys.stdout.buffer.write(data) :]
        sys.stdout.flush()
    except OSError as error:
        silence(sys.stdout)
        if isinstance(error, BrokenPipeError):
            return False
        raise UsageError(f"cannot write the output: {error.strerror}") from None
    return True


def silence(stream: TextIO) -> None:
    """Redirect a failed stream to /dev/null, or Python would retry its buffered data at exit."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, stream.fileno())
    os.close(null)
