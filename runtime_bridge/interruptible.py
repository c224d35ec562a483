"""Long calls into the library, under a progress callback and open to Ctrl-C."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from runtime_bridge.library import ProgressCallback

Progress = Callable[[int, int], object]  # steps times images: done, and in all


def run_interruptibly(call: Callable[[Any], object], progress: Progress | None) -> None:
    """Run `call(callback)` on another thread, and `progress` on this one.

    Python runs signal handlers only between its own instructions, and ctypes drops an exception
    that is raised inside a callback. Here any exception cancels the call and then propagates.
    """
    reports: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()
    cancelled, calling = threading.Event(), threading.Lock()

    def report(done: int, total: int, _user: object) -> bool:
        reports.put((done, total))
        return not cancelled.is_set()

    def call_unless_cancelled() -> None:
        with calling:
            if not cancelled.is_set():
                call(ProgressCallback(report))

    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(call_unless_cancelled)
            running.add_done_callback(lambda _: reports.put(None))
            while (counts := reports.get()) is not None:
                if progress is not None:
                    progress(*counts)
        finally:
            cancelled.set()
            with calling:  # the pool would not wait for a thread whose start was interrupted
                pass
    running.result()
