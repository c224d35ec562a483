"""Passes on a device that another process keeps busy must give the very bits of an idle run."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bench import engines
from bench.accuracy import errors
from bench.workers import timed
from runtime_bridge import BridgeError

PASSES = 200  # only those count during which the other process got on
_QUEUED = 3000  # more than CUDA lets wait, so that from here on the count rises only as some end


def _multiply(device: str, products: Any) -> None:
    import torch

    torch.set_num_threads(1)
    matrix = torch.rand(4096, 4096).cuda().half() if device == "cuda" else torch.rand(128, 128)
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive():  # it never waits for a result, so the GPU never runs dry
        matrix @ matrix
        products.value += 1


@contextmanager
def _rival(device: str) -> Iterator[Callable[[], int]]:
    """Gives its count of products, once it is at work."""
    context = multiprocessing.get_context("spawn")
    products = context.RawValue("q", 0)
    (process := context.Process(target=_multiply, args=(device, products))).start()
    try:
        while products.value < _QUEUED:
            if not process.is_alive():
                raise RuntimeError("the second process ended before the passes began")
            time.sleep(0.1)
        yield lambda: int(products.value)
    finally:
        process.kill()


def holds_when_shared(setup: engines.Setup, expects_fault: bool) -> bool:
    """A build that is known to be faulty holds if it is right when idle, and wrong when shared."""
    model, run = engines.load_ours(setup, "cuda" if setup.device == "cuda" else None)
    x, *others = setup.case.inputs()
    inputs = x, -x  # by turns, so that what the last pass left in memory is never right
    idle = [model.forward(image, *others) for image in inputs]
    is_steady = all(run().tobytes() == idle[0].tobytes() for _ in range(5))
    idle_seconds = timed(run)
    error = errors(idle[:1], engines.load("eager", setup)())
    print(f"idle: {idle_seconds * 1e3:.1f} ms, {error}; the same bits each time: {is_steady}")

    wrong = overlapped = 0
    with _rival(setup.device) as products:
        started = time.perf_counter()
        for index in range(10 * PASSES):
            before, expected = products(), idle[index % 2]
            try:
                output = model.forward(inputs[index % 2], *others)
                places = np.argwhere(output.view(np.uint32) != expected.view(np.uint32))
                fault = f"{len(places)} values differ, from {places[0]} on" if len(places) else ""
            except BridgeError as refusal:  # of a NaN
                fault = str(refusal)
            overlapped += products() > before
            if fault:
                wrong += 1
                print(f"pass {index}: {fault}")
            if overlapped == PASSES:
                break
        seconds = (time.perf_counter() - started) / (index + 1)
    print(f"shared: {seconds * 1e3:.1f} ms; {wrong} of {index + 1} passes were wrong")
    print(f"the second process multiplied during {overlapped} of them")
    if expects_fault and not wrong:
        print("the known fault did not show, so this test says nothing about its fix")
    is_fair = is_steady and error.hold(setup.case) and overlapped == PASSES
    return is_fair and bool(wrong) == expects_fault
