"""The one way in which the screens do slow work.

Textual's thread workers are not used, as quitting waits for them, and a read from a hung mount never ends.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Generic, TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")
Post = Callable[[Callable[[], None]], object]  # from any thread, has the event loop call a function


class Poller(Generic[Request, Result]):
    """Does `work` on a daemon thread, for the latest request only.

    `work` yields results as it goes, and is abandoned when the request changes. Each result that differs from
    the one before is given to `receive`, on the event loop.
    """

    def __init__(
        self, work: Callable[[Request], Iterable[Result]], receive: Callable[[Result], None], post: Post
    ) -> None:
        self.pause: float | None = None  # seconds until the request is worked on again; None is never
        self._work, self._receive, self._post = work, receive, post
        self._request: Request | None = None
        self._changed = threading.Event()
        self._stopped = False
        threading.Thread(target=self._serve, name="tsmon-poller", daemon=True).start()

    def ask(self, request: Request | None) -> None:
        """Replace the request. None abandons the present work."""
        if request != self._request:
            self._request = request
            self._changed.set()

    def stop(self) -> None:
        self._stopped, self._request = True, None
        self._changed.set()

    def _serve(self) -> None:
        last: tuple[Result] | None = None
        while not self._stopped:
            if self._changed.wait(self.pause):
                self._changed.clear()
                last = None
            if (request := self._request) is None:
                continue
            try:
                for result in self._work(request):
                    if self._changed.is_set():
                        break
                    if (result,) != last:
                        last = (result,)
                        self._post(partial(self._hand_on, request, result))
            except Exception as error:
                self._post(partial(_raise, error))
                return

    def _hand_on(self, request: Request, result: Result) -> None:
        if request == self._request:
            self._receive(result)


def _raise(error: Exception) -> None:
    raise error
