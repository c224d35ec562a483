"""The time to CIFAR-10 pictures of equal quality, beside diffusers with its best scheduler."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import engines
from bench.engines import Setup
from bench.workers import SETTLING_SECONDS, apart, timed
from runtime_bridge import Model
from runtime_bridge.tuning.quality import psnr

Network = Callable[[Any, Any], Any]  # of tensors x and t

_SOLVERS: list[tuple[str, dict[str, Any]]] = [
    ("DPMSolverMultistepScheduler", {"solver_order": 2}),
    ("DPMSolverMultistepScheduler", {"solver_order": 3}),
    ("UniPCMultistepScheduler", {"solver_order": 3}),
    ("DEISMultistepScheduler", {"solver_order": 3}),
]
_SCHEDULERS = [
    (name, options | {"use_karras_sigmas": karras})
    for name, options in _SOLVERS
    for karras in (False, True)
]


def _sample(network: Network, noise: Any, scheduler: tuple[str, dict[str, Any]], steps: int) -> Any:
    import diffusers
    import torch

    # Thresholding at 1 is the clipping that this model's own scheduler does.
    solver = getattr(diffusers, scheduler[0])(thresholding=True, sample_max_value=1, **scheduler[1])
    solver.set_timesteps(steps)
    x = torch.from_numpy(noise)
    for t in solver.timesteps:
        x = solver.step(torch.as_tensor(network(x, t.float().repeat(len(x)))), t, x).prev_sample
    return x.numpy()


def compare_pictures(setup: Setup, rounds: int) -> None:
    import torch

    torch.set_num_threads(setup.threads)
    count = setup.case.batch
    plain, path = setup.case.gguf(setup.folder, setup.weight_type), setup.folder / "tuned.gguf"
    tune = [sys.executable, "-m", "runtime_bridge", "tune", "--device", "cpu", "--threads"]
    tuning = timed(subprocess.run, [*tune, str(setup.threads), plain, path], check=True)
    model, untuned = (Model(file, "cpu", setup.threads) for file in (path, plain))
    noise = np.concatenate([model.noise(seed) for seed in range(count)])
    converged = model.sample(count, sampler="dpmpp2m", steps=250)
    ours = float(np.median(psnr(model.sample(count), converged)))
    print(f"ours at {model.plan().steps} passes: {ours:.1f} dB from {count} converged pictures")

    # The search runs on our network, which gives the same numbers sooner.
    for steps in range(untuned.plan().steps - 3, 101):
        scores = [
            float(np.median(psnr(_sample(model.forward, noise, s, steps), converged)))
            for s in _SCHEDULERS
        ]
        best = _SCHEDULERS[int(np.nanargmax(scores))]
        print(f"diffusers at {steps} passes: {np.nanmax(scores):.1f} dB, with {best}", flush=True)
        if np.nanmax(scores) >= ours:
            break

    apart(engines.export_onnx, setup)
    compiled = engines.compile_openvino(setup)
    peers: dict[str, Network] = {
        "PyTorch": setup.case.network(setup.folder),
        "OpenVINO": lambda x, t: compiled([x.numpy(), t.numpy()])[0],
    }

    def seconds(run: Callable[..., object], *arguments: object) -> float:
        time.sleep(SETTLING_SECONDS)
        return timed(run, *arguments)

    slow, fast = (min(seconds(m.sample, count) for _ in range(rounds)) for m in (untuned, model))
    print(
        f"untuned: {slow:.2f} s; tuning took {tuning:.0f} s, which "
        f"{count * tuning / (slow - fast):.0f} pictures repay"
    )
    for name, network in peers.items():
        _sample(network, noise, best, 2)
        times = [
            (seconds(_sample, network, noise, best, steps), seconds(model.sample, count))
            for _ in range(rounds)
        ]
        its, our = map(statistics.median, zip(*times, strict=True))
        print(
            f"on {name}: {its:.2f} s, ours {our:.2f} s: {its / our:.1f} times as soon", flush=True
        )
