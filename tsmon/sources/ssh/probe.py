"""The part of tsmon that runs on the server, sent as text: standard library of Python 3.8 only.

Receives                            Sends
  start POLL TIMEOUT                 hello TIME
  follow ROOT, adopt or check PATH    root GIVEN PATH KIND PROBLEM, file PATH ENTRY-or-null,
  pace PATH PACE, rescan                and after each batch: scanned ROOTS-AND-PATHS-TAKEN SCANNING
  read ID PATH START SIZE             data ID MORE with a body, or error ID ERRNO TEXT
  thin ID PATH START SIZE             the same, as `read_thinned` gives it
  digest ID PATH START SIZE           digest ID CRC, or error ID ERRNO TEXT
  list ID PATH 0 LIMIT, size likewise  the answer in JSON, sent as the data of a read
  references ID PATHS 0 LIMIT         the same; the paths are joined by NUL
  jobs WANTS                          jobs REPORT, whenever a part of it changes
  beat                                beat STUCK
"""

from __future__ import annotations

import errno
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from tsmon.sources.calls import Calls
from tsmon.sources.directories import list_directory
from tsmon.sources.references import find_references
from tsmon.sources.scanner import Changes, Tree
from tsmon.sources.spans import digest_span, read_span
from tsmon.sources.ssh.wire import PROBE_BEAT_SECONDS, Decoder, Encoder, Message
from tsmon.sources.thinning import read_thinned

_PIECE = 1 << 18  # other answers get their turn between the pieces of a long read
_WORKERS = 4  # hides a network file system's latency, and stays within a login node's process limit
_STUCK_SECONDS = 30  # a busy Lustre takes seconds over a listing; this long, the mount is hung
_QUESTIONS: dict[str, Callable[[str], object]] = {
    "list": list_directory,
    "size": os.path.getsize,
    "references": lambda paths: find_references(paths.split("\0")),
}


if TYPE_CHECKING:  # Python 3.8 cannot evaluate it
    Listener = Callable[[Any], None]


class Probe:
    def __init__(self, sampling: Callable[[Listener], Listener]) -> None:
        """`sampling` is given a way to send reports on jobs, and returns a way to say what is wanted."""
        self._want = sampling(lambda report: self._send(Message(["jobs", report])))
        self._encoder = Encoder()
        self._write_lock = threading.Lock()
        self._commands: SimpleQueue[list[Any]] = SimpleQueue()
        self._requests: SimpleQueue[list[Any]] = SimpleQueue()
        self._followed: set[str] = set()
        self._hints: set[str] = set()
        self._taken = 0
        self._reads = Calls()

    def listen(self) -> None:
        """Dispatch incoming messages. This thread touches no file and writes nothing, so it cannot hang."""
        decoder = Decoder()
        timeout = 0
        while data := sys.stdin.buffer.read1(1 << 16):  # type: ignore[union-attr]
            for fields, _ in decoder.feed(data):
                if fields[0] == "start":
                    _, poll, timeout = fields
                    _spawn(self._start, poll)
                elif fields[0] in ("read", "thin", "digest", *_QUESTIONS):
                    self._requests.put(fields)
                elif fields[0] != "beat":
                    self._commands.put(fields)
            if timeout:
                signal.alarm(timeout)  # when the link dies in silence, the kernel ends this process

    def _start(self, poll: float) -> None:
        self._send(Message(["hello", time.time()]))
        tree = Tree(poll)
        _spawn(self._scan, tree)
        for _ in range(_WORKERS):
            _spawn(self._serve)
        while True:
            time.sleep(PROBE_BEAT_SECONDS)
            self._send(Message(["beat", tree.calls.silence > _STUCK_SECONDS]))

    def _send(self, *messages: Message) -> None:
        with self._write_lock:
            for packet in self._encoder.packets(messages):
                while packet:
                    packet = packet[os.write(1, packet) :]

    def _scan(self, tree: Tree) -> None:
        reported = None
        while True:
            commands = take_all(self._commands, tree.wait())
            messages = [message for command in commands for message in self._execute(tree, *command)]
            changes = tree.poll(self._hints)
            self._hints.clear()
            messages += self._describe(changes)
            progress = Message(["scanned", self._taken, changes.scanning])
            if messages or progress != reported:
                self._send(*messages, progress)
                reported = progress

    def _execute(self, tree: Tree, kind: str, path: Any = "", pace: int = 0) -> Iterator[Message]:
        if kind == "rescan":
            tree.rescan()
        elif kind == "pace":
            tree.pace({path: pace})
        elif kind == "follow":
            self._taken += 1
            self._followed.add(path)
            tree.follow([path])
        elif kind == "check":
            self._taken += 1
            self._hints.add(path)
        elif kind == "jobs":
            self._want(path)
        elif kind == "adopt":
            # Known from an earlier connection, but not found by this scan. That need not mean gone: a
            # new scan passes over old console logs, and cannot see into a directory that is failing.
            self._taken += 1
            if tree.calls.make(_may_be_file, path):
                tree.follow([path])
            else:
                yield Message(["file", path, None])

    def _describe(self, changes: Changes) -> Iterator[Message]:
        for given, root in changes.roots.items():
            if given in self._followed:
                yield Message(["root", given, *root])
            elif root.kind == "missing":
                yield Message(["file", given, None])
        for path, entry in changes.files.items():
            yield Message(["file", path, entry])

    def _serve(self) -> None:
        while True:
            kind, number, path, start, size = self._requests.get()
            try:
                if kind == "digest":
                    self._send(Message(["digest", number, digest_span(self._reads, path, start, size)]))
                elif kind == "thin":
                    self._send_answer(number, read_thinned(path, start, size), size)
                elif kind in _QUESTIONS:
                    self._send_answer(number, json.dumps(_QUESTIONS[kind](path)).encode(), size)
                else:
                    self._send_span(number, path, start, start + size)
            except OSError as error:
                self._send(Message(["error", number, error.errno or errno.EIO, error.strerror or str(error)]))

    def _send_answer(self, number: int, answer: bytes, limit: int) -> None:
        if len(answer) > limit:
            raise OSError(errno.EFBIG, "too many files")
        for start in range(0, len(answer), _PIECE):
            end = start + _PIECE
            self._send(Message(["data", number, end < len(answer)], answer[start:end]))

    def _send_span(self, number: int, path: str, start: int, end: int) -> None:
        more = True
        while more:
            piece = read_span(path, start, min(_PIECE, end - start))
            start += len(piece)
            more = len(piece) == _PIECE and start < end
            self._send(Message(["data", number, more], piece))


def take_all(queue: SimpleQueue[Any], timeout: float) -> list[Any]:
    """All that is in the queue, waiting up to `timeout` seconds for there to be something."""
    try:
        taken = [queue.get(timeout=timeout)]
    except Empty:
        return []
    while not queue.empty():
        taken.append(queue.get())
    return taken


def _may_be_file(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR)
    return not os.path.isdir(path)


def _spawn(job: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=_end_after, args=(job, *arguments), daemon=True).start()


def _end_after(job: Callable[..., None], *arguments: object) -> None:
    """When any thread stops, all do: half a probe would look alive and report nothing."""
    try:
        job(*arguments)
    except Exception as error:
        print(f"the probe failed: {error!r}", file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def serve(sampling: Callable[[Listener], Listener]) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    _end_after(Probe(sampling).listen)
