"""One pass through a network: ours beside each peer's, and ours in detail."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench import engines
from bench.engines import Setup
from bench.release import Release
from bench.workers import Worker, apart


def _row(*cells: object) -> None:
    widths = (-18, 10, 10, 10, 10, 10)
    print(
        "".join(
            f"{cell!s:{'<' if w < 0 else '>'}{abs(w)}}"
            for cell, w in zip(cells, widths, strict=False)
        ),
        flush=True,
    )


def _title(setup: Setup) -> None:
    case = setup.case
    work = "gradient" if case.is_classifier else "pass" + " and its pullback" * case.pulls_back
    print(
        f"\n{case.name}: one {work} at batch {case.batch}, {setup.threads} threads, "
        f"ours from {setup.weight_type}"
    )
    apart(case.gguf, setup.folder, setup.weight_type)


def _rival(peer: str, setup: Setup) -> tuple[str, Setup]:
    """We can be our own peer: on one thread, on floats, or from another type of file."""
    if peer == "ours-1-thread":
        return "ours", replace(setup, threads=1)
    if peer == "ours-exact":
        return "ours", replace(setup, precision="exact")
    if peer.startswith("ours-"):
        apart(setup.case.gguf, setup.folder, peer.removeprefix("ours-"))
        return "ours", replace(setup, weight_type=peer.removeprefix("ours-"))
    if peer.startswith(("onnxruntime", "openvino")):
        apart(engines.export_onnx, setup)
    return peer, setup


def compare(
    setup: Setup, peers: Sequence[str], rounds: int, release: Path | None
) -> dict[str, float]:
    """Each peer's time over ours. They take turns, so a drift in the machine hits both alike."""
    _title(setup)
    _row("peer", "its s", "our s", "ratio", "its MB", "differs")
    ratios = {}
    with Worker() as ours:
        expected = ours.load("ours", setup)
        for peer in (
            *(["release"] if release else []),
            *filter(partial(engines.applies, case=setup.case), peers),
        ):
            with Release(release) if release and peer == "release" else Worker() as theirs:
                output = theirs.load(*_rival(peer, setup))
                times = [(theirs.time_pass(), ours.time_pass()) for _ in range(rounds)]
                its, our = map(statistics.median, zip(*times, strict=True))
                ratios[peer] = its / our
                difference = np.linalg.norm(output - expected) / np.linalg.norm(output)
                _row(
                    peer,
                    f"{its:.3f}",
                    f"{our:.3f}",
                    f"{its / our:.2f}",
                    round(theirs.peak_megabytes()),
                    f"{difference:.0e}",
                )
        size = setup.case.gguf(setup.folder, setup.weight_type).stat().st_size
        print(f"our peak: {ours.peak_megabytes():.0f} MB, from a file of {size / 1e6:.0f} MB")
    if plain := [peer for peer in ratios if peer in engines.DEFAULT_PEERS]:
        fastest = min(plain, key=ratios.__getitem__)
        print(f"{ratios[fastest]:.2f} times as fast as the fastest peer at its default, {fastest}")
    return ratios


def _gemm_gflops(threads: int) -> float:
    import torch

    torch.set_num_threads(threads)
    matrix, best = torch.rand(2048, 2048), float("inf")
    for _ in range(10):
        started = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - started)
    return 2 * 2048**3 / best / 1e9


def profile(setup: Setup, rounds: int) -> None:
    _title(setup)
    gemm = apart(_gemm_gflops, setup.threads)
    started = time.perf_counter()
    network, run = engines.load_ours(setup)
    print(
        f"loaded in {time.perf_counter() - started:.2f} s; PyTorch's float32 GEMM runs at "
        f"{gemm:.0f} GFLOP/s"
    )
    passes = []
    for _ in range(rounds + 1):
        run()
        passes.append(network.profile())
    groups: defaultdict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for repeats in zip(*passes[1:], strict=True):
        cost = statistics.median(row.seconds for row in repeats), repeats[0].flops
        groups[repeats[0].operation, repeats[0].width] += cost
    total = sum(groups.values(), np.zeros(2))
    _row("operation", "pixels", "ms", "share", "GFLOP/s", "of GEMM")
    for (operation, side), (seconds, flops) in [*sorted(groups.items()), (("all", 0), total)]:
        if seconds >= 0.002 * total[0]:
            rate = flops / seconds / 1e9
            rates = (f"{rate:.0f}", f"{rate / gemm:.2f}") if flops else ()
            _row(
                operation,
                f"{side}x{side}" if side else "",
                f"{seconds * 1e3:.1f}",
                f"{seconds / total[0]:.1%}",
                *rates,
            )
