"""Each whole command and call, on a small and a large input, beside an earlier release."""

import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from bench.cases import CASES
from bench.release import released_gguf
from bench.workers import apart, timed

_SMALL, _LARGE = CASES["google/ddpm-cifar10-32"], CASES["ffhq_10m"]
_CALL = (
    "import numpy, runtime_bridge; m = runtime_bridge.Model('{model}'); "
    "x = numpy.zeros((1, 3, {side}, {side})); "
)
# {side}.png is a picture of the model's size. A line that starts with -c is one word after that.
_ROWS = {
    "convert": "-m convert {source} out.gguf --quiet",
    "sample": "-m runtime_bridge sample {model} -o out.png",
    "sample 16": "-m runtime_bridge sample {model} -o out.png --num-samples 16",
    "inpaint": "-m runtime_bridge inpaint {model} {side}.png --mask mask{side}.png -o out.png",
    "upscale": "-m runtime_bridge upscale {model} half{side}.png -o out.png",
    "colorize": "-m runtime_bridge colorize {model} {side}.png -o out.png",
    "edit": "-m runtime_bridge edit {model} {side}.png -o out.png --strength 0.3",
    "Model, forward": f"-c {_CALL}m.forward(x, 500)",
    "Model, invert": f"-c {_CALL}m.invert(x)",
}


def _make_pictures(folder: Path, side: int) -> None:
    coarse = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    for name, size in ((f"{side}", side), (f"half{side}", side // 2)):
        Image.fromarray(coarse).resize((size, size)).save(folder / f"{name}.png")
    mask = Image.new("L", (side, side))
    mask.paste(255, (side // 4, side // 4, side // 2, side // 2))
    mask.save(folder / f"mask{side}.png")


def _seconds(python: Path, line: str, folder: Path) -> float:
    words = line.split(maxsplit=1 if line.startswith("-c") else -1)
    seconds = timed(subprocess.run, [python, *words], cwd=folder, check=True, capture_output=True)
    for output in folder.glob("out.*"):
        output.unlink()
    return seconds


def compare_commands(folder: Path, rounds: int, release: Path | None) -> None:
    for case in (_SMALL, _LARGE):
        print(f"\n{case.name}: our seconds, and the release's")
        _make_pictures(folder, case.size)
        fields = {"source": apart(case.checkpoint, folder), "side": case.size}
        sides = {Path(sys.executable): case.gguf(folder, "f16")}
        sides |= {release: released_gguf(release, case, folder)} if release else {}
        for name, line in _ROWS.items():
            if case is _LARGE and name == "sample 16":
                continue
            runs = [
                [
                    _seconds(python, line.format(model=model, **fields), folder)
                    for python, model in sides.items()
                ]
                for _ in range(rounds if case is _SMALL else 1)
            ]
            ours, *theirs = map(statistics.median, zip(*runs, strict=True))
            beside = "".join(f"{its:8.2f}{its / ours:8.2f} times as fast" for its in theirs)
            print(f"{name:16}{ours:8.2f}{beside}", flush=True)
