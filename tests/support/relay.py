"""A loopback TCP relay that stands for a network: it delays, counts, drops and goes silent."""

import contextlib
import queue
import socket
import threading
import time


class Relay:
    def __init__(self, target_port, round_trip=0.0):
        self.round_trip = round_trip
        self.connections = 0
        self.segments = []  # the size of each piece carried, in either direction
        self._target_port = target_port
        self._down = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _spawn(self._accept)

    @property
    def carried(self):
        return sum(self.segments)

    def cut(self):
        """End every connection, and turn new ones away until `restore`."""
        self._down = True
        while self._sockets:
            _hang_up(self._sockets.pop())

    def freeze(self):
        """Carry nothing and tell neither end, as when a laptop leaves the network."""
        self._flowing.clear()

    def restore(self):
        self._down = False
        self._flowing.set()

    def close(self):
        _hang_up(self._listener)
        self.cut()
        self._flowing.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                if self._down:
                    _hang_up(near)
                    continue
                far = socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets += [near, far]
                for source, target in ((near, far), (far, near)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line = queue.SimpleQueue()
                    _spawn(self._take, source, line)
                    _spawn(self._deliver, line, target)

    def _take(self, source, line):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.segments.append(len(data))
                line.put((time.monotonic() + self.round_trip / 2, data))
        line.put(None)

    def _deliver(self, line, target):
        with contextlib.suppress(OSError):
            for due, data in iter(line.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                self._flowing.wait()
                target.sendall(data)
        self._flowing.wait()
        _hang_up(target)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


def _spawn(job, *arguments):
    threading.Thread(target=job, args=arguments, daemon=True).start()
