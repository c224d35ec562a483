#!/usr/bin/env python3
"""Time adm-gguf beside its peers, in one run and on equal threads. Use an idle Linux machine.

docs/speed.md tells what to install. For a GPU, see check_device.py.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from bench import chart, engines, passes
from bench.cases import CASES, CPU_CASES
from bench.commands import compare_commands
from bench.consistency import compare_consistency
from bench.conversion import compare_conversion
from bench.latent import compare_latent
from bench.pictures import compare_pictures


def _installed(peers: tuple[str, ...]) -> list[str]:
    """PyTorch is required; the exported peers run where they are installed."""
    absent = [
        name
        for name in ("onnxruntime", "openvino")
        if not (find_spec(name) and find_spec("onnxscript"))
    ]
    if absent:
        print(f"skipping {' and '.join(absent)}: install them, with onnxscript")
    return [peer for peer in peers if not peer.startswith(tuple(absent))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CPU_CASES)}")
    peers = engines.DEFAULT_PEERS + engines.EXTRA_PEERS
    add(
        "--peers",
        nargs="+",
        metavar="PEER",
        choices=[*peers, "ours-exact", "ours-1-thread", "ours-q8_0", "ours-q4_0"],
        help="%(choices)s",
    )
    add("--type", default="f16", help="of our file (default: f16)")
    add("--batch", type=int, help="default: the case's own")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=5)
    add("--pullback", action="store_true", help="follow each pass with its gradient")
    add("--profile", action="store_true", help="split our time by operation and resolution")
    add("--convert", action="store_true", help="time the conversion of 256x256_diffusion_uncond")
    add("--pictures", action="store_true", help="time pictures of equal quality beside diffusers")
    add("--commands", action="store_true", help="time each whole command and call")
    add("--consistency", action="store_true", help="time one picture from consistency models")
    add("--latent", action="store_true", help="time LDSR and inpainting_big")
    add("--web", action="store_true", help="time a pass in Chromium beside onnxruntime-web")
    add("--release", metavar="PYTHON", type=Path, help="of an earlier release, as a further peer")
    add("--chart", metavar="FILE.svg", type=Path, help="also draw the passes' speeds")
    add("--folder", type=Path, help="keeps the generated models between runs (about 12 GB)")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    if args.chart and (args.profile or "eager" not in (args.peers or peers)):
        parser.error("--chart compares with the peer eager")
    if not (find_spec("torch") and find_spec("guided_diffusion")):
        parser.error("it needs PyTorch and guided-diffusion; run scripts/install_peers.sh")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", PYTHONWARNINGS="ignore")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        if args.convert:
            compare_conversion(CASES["256x256_diffusion_uncond"], folder, args.rounds)
            return
        if args.commands:
            compare_commands(folder, args.rounds, args.release)
            return
        if args.consistency:
            compare_consistency(folder, args.rounds)
            return
        if args.latent:
            asked = args.peers or _installed(("eager", "openvino"))
            if not (find_spec("ldm") and {"eager", "openvino"} >= set(asked)):
                parser.error("--latent needs CompVis's code, and has the peers eager and openvino")
            compare_latent(folder, args.threads, args.type, asked, args.rounds)
            return
        if args.web:
            from bench.web import compare_web  # it needs Playwright

            compare_web(folder, args.type, args.rounds)
            return
        if args.pictures:
            cifar = CASES["google/ddpm-cifar10-32"]
            compare_pictures(engines.Setup(cifar, folder, args.threads, args.type), args.rounds)
            return
        ratios = {}
        for name in args.cases or CPU_CASES:
            case = replace(
                CASES[name], batch=args.batch or CASES[name].batch, pulls_back=args.pullback
            )
            setup = engines.Setup(case, folder, args.threads, args.type)
            if args.profile:
                passes.profile(setup, args.rounds)
            else:
                rivals = args.peers or _installed(peers)
                title = name + f", batch {case.batch}" * (case.batch > 1)
                ratios[title] = passes.compare(setup, rivals, args.rounds, args.release)
        if args.chart:
            chart.draw(args.chart, ratios, args.threads)


if __name__ == "__main__":
    main()
