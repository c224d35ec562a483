"""Each whole command and call, on a small and a large input, beside an earlier release."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from bench.cases import CASES
from bench.release import released_gguf
from bench.workers import apart

_SMALL, _LARGE = CASES["google/ddpm-cifar10-32"], CASES["ffhq_10m"]
_CALL = (
    "import numpy, runtime_bridge; m = runtime_bridge.Model('{model}'); "
    "x = numpy.zeros((1, 3, {side}, {side})); "
)
_ADM = "-m runtime_bridge"
# {side}.png is a picture of the model's size, and wide{side}.png has ten times its pixels.
# A line that starts with -c is one word after that.
_ROWS = {
    "convert": "-m convert {source} out.gguf --quiet",
    "info": _ADM + " info {model}",
    "check": _ADM + " check {model}",
    "sample": _ADM + " sample {model} -o out.png",
    "sample 10": _ADM + " sample {model} -o out.png --num-samples 10",
    "inpaint": _ADM + " inpaint {model} {side}.png --mask mask{side}.png -o out.png",
    "upscale": _ADM + " upscale {model} half{side}.png -o out.png",
    "colorize": _ADM + " colorize {model} {side}.png -o out.png",
    "deblur": _ADM + " deblur {model} {side}.png --blur 1.5 -o out.png",
    "denoise": _ADM + " denoise {model} {side}.png --noise-level 0.1 -o out.png",
    "denoise, wide": _ADM + " denoise {model} wide{side}.png --noise-level 0.1 -o out.png",
    "edit": _ADM + " edit {model} {side}.png -o out.png --strength 0.3",
    "Model, forward": f"-c {_CALL}m.forward(x, 500)",
    "Model, vjp": f"-c {_CALL}m.vjp(x, 500, x + 1)",
    "Model, invert": f"-c {_CALL}m.invert(x)",
}
_RUNNER = Path(__file__).parents[2] / "build/bin/adm-run"


def _make_pictures(folder: Path, side: int) -> None:
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8))
    for name, width, height in (("", 2, 2), ("half", 1, 1), ("wide", 8, 5)):
        coarse.resize((side * width // 2, side * height // 2)).save(folder / f"{name}{side}.png")
    mask = Image.new("L", (side, side))
    mask.paste(255, (side // 4, side // 4, side // 2, side // 2))
    mask.save(folder / f"mask{side}.png")


def _seconds(program: Path, line: str, folder: Path) -> float:
    words = line.split(maxsplit=1 if line.startswith("-c") else -1)
    started = time.perf_counter()
    result = subprocess.run([program, *words], cwd=folder, check=False, capture_output=True)
    seconds = time.perf_counter() - started
    for output in folder.glob("out.*"):
        output.unlink()
    # A release may lack the command, and random weights fail their check.
    return float("nan") if b"error: " in result.stderr else seconds


def compare_commands(folder: Path, rounds: int, release: Path | None) -> None:
    for case in (_SMALL, _LARGE):
        print(f"\n{case.name}: our seconds" + ", and the release's" * bool(release))
        _make_pictures(folder, case.size)
        fields = {"source": apart(case.checkpoint, folder), "side": case.size}
        model = case.gguf(folder, "f16")
        pythons = {Path(sys.executable): model}
        pythons |= {release: released_gguf(release, case, folder)} if release else {}
        rows = [(name, line, pythons) for name, line in _ROWS.items()]
        rows += [("adm-run", "{model} -o out.png", {_RUNNER: model})] * _RUNNER.exists()
        for name, line, sides in rows:
            runs = [
                [
                    _seconds(program, line.format(model=file, **fields), folder)
                    for program, file in sides.items()
                ]
                for _ in range(rounds if case is _SMALL else 1)
            ]
            ours, *theirs = map(statistics.median, zip(*runs, strict=True))
            beside = "".join(f"{its:8.2f}{its / ours:8.2f} times as fast" for its in theirs)
            print(f"{name:16}{ours:8.2f}{beside}", flush=True)
