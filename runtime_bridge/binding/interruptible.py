"""Long calls into the library, which stay open to Ctrl-C and can call back into Python."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

Action = Callable[[], object]


class Relay:
    """Makes one call on another thread, and runs what that asks for on this one.

    Python runs signal handlers only between its own instructions, and ctypes drops an exception
    that is raised inside a callback. Here any exception cancels the call and then propagates.
    """

    def __init__(self) -> None:
        self._actions: queue.SimpleQueue[Action | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._cancelled = threading.Event()

    def post(self, action: Action) -> bool:
        """For the call's thread. Gives whether it should go on."""
        self._actions.put(action)
        return not self._cancelled.is_set()

    def wait_for(self, action: Action) -> bool:
        """The same, once the action has run."""
        if self.post(action) and self.post(lambda: self._replies.put(None)):
            self._replies.get()
        return not self._cancelled.is_set()

    def run(self, call: Action) -> None:
        calling = threading.Lock()

        def call_unless_cancelled() -> None:
            with calling:
                if not self._cancelled.is_set():
                    call()

        with ThreadPoolExecutor(1) as pool:
            try:
                running = pool.submit(call_unless_cancelled)
                running.add_done_callback(lambda _: self._actions.put(None))
                while (action := self._actions.get()) is not None:
                    action()
            finally:
                self._cancelled.set()
                self._replies.put(None)
                with calling:  # the pool would not wait for a thread whose start was interrupted
                    pass
        running.result()
