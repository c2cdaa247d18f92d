"""Turning Ctrl-C and SIGTERM into a stop that loses nothing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from segaug.errors import Stopped


class StopRequest:
    def __init__(self) -> None:
        self.is_set = False
        self._raises = False

    def set(self, *_: object) -> None:
        self.is_set = True
        if self._raises:
            self._raises = False
            raise Stopped

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a signal raise `Stopped` wherever it arrives, for work that has nothing to lose."""
        self._raises = True
        try:
            if self.is_set:
                self.set()
            yield
        finally:
            self._raises = False


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Yield a request that the signals set, in place of ending the process."""
    request = StopRequest()
    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, request.set) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
