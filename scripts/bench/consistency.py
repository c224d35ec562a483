"""The whole command for one picture from a consistency model, beside a PyTorch script's."""

import statistics
import subprocess
import sys
from pathlib import Path

from bench.cases import CASES, CONSISTENCY_CASES
from bench.workers import apart, timed


def _with_pytorch(name: str, folder: Path) -> None:
    """Song et al. 2023, algorithm 1, in two passes. Their levels take no time to choose."""
    import torch
    from PIL import Image

    case = CASES[name]
    network = case.network(folder)
    shape, _, *labels = map(torch.from_numpy, case.inputs())
    image = torch.zeros_like(shape)
    for sigma in torch.tensor([[80.0], [2.0]]):
        x, size, above = (
            image + sigma * torch.randn_like(image),
            (sigma**2 + 0.25).sqrt(),
            sigma - 0.002,
        )
        out = network(x / size, 250 * sigma.log(), *labels)
        image = (0.25 / (above**2 + 0.25) * x + 0.5 * above / size * out).clamp(-1, 1)
    Image.fromarray((127.5 * image[0] + 127.5).byte().permute(1, 2, 0).numpy()).save(
        folder / "theirs.png"
    )


def _seconds(*words: object) -> float:
    command, home = [sys.executable, "-m", *map(str, words)], Path(__file__).parents[1]
    return timed(subprocess.run, command, cwd=home, check=True, capture_output=True)


def compare_consistency(folder: Path, rounds: int) -> None:
    for name in CONSISTENCY_CASES:
        model = apart(CASES[name].gguf, folder, "f16")
        command = "runtime_bridge", "sample", model, "-o", folder / "ours.png"
        times = [(_seconds(*command), _seconds(__name__, name, folder)) for _ in range(rounds)]
        ours, its = map(statistics.median, zip(*times, strict=True))
        print(f"{name}: ours {ours:.2f} s, PyTorch {its:.2f} s: {its / ours:.1f} times as soon")


if __name__ == "__main__":
    _with_pytorch(sys.argv[1], Path(sys.argv[2]))
