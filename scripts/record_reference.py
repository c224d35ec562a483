#!/usr/bin/env python3
"""Record what your own guided-diffusion computes from a checkpoint, for `runtime_bridge verify`.

    python scripts/record_reference.py model.pt reference.npz $MODEL_FLAGS

It needs PyTorch and guided_diffusion, and nothing of adm-gguf: the network is built from the flags
alone, with guided-diffusion's own defaults, so the record is independent of the conversion.
"""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np

try:
    import torch
    from guided_diffusion import script_util
except ImportError as missing:
    sys.exit(f"error: {missing}; run this where PyTorch and guided-diffusion are installed")

State = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("reference", type=Path, help="the .npz file to write")
    parser.add_argument(
        "--key", default="", help="where in the checkpoint the network lies, such as ema"
    )
    parser.add_argument("--batch", type=int, default=2, help="images to record (default: 2)")
    defaults = (
        script_util.sr_model_and_diffusion_defaults() | script_util.model_and_diffusion_defaults()
    )
    script_util.add_dict_to_argparser(parser, defaults | script_util.classifier_defaults())
    args, ignored = parser.parse_known_args()
    if ignored:
        print(f"note: ignoring {' '.join(ignored)}", file=sys.stderr)
    if args.reference.suffix != ".npz" or args.batch < 1:
        parser.error("the reference's name must end in .npz, and --batch must be at least 1")
    return args


def load_state(path: Path, key: str) -> State:
    state = torch.load(path, map_location="cpu", weights_only=True)
    for part in filter(None, key.split(".")):
        state = state[int(part) if isinstance(state, list | tuple) else part]
    if not isinstance(state, dict) or not any(
        str(k).endswith("input_blocks.0.0.weight") for k in state
    ):
        raise ValueError(
            "it is not a guided-diffusion state dict; if it holds one, point --key to that"
        )
    return {
        name.replace("_orig_mod.", "").removeprefix("module."): value
        for name, value in state.items()
    }


def build(state: State, args: argparse.Namespace) -> tuple[Any, str]:
    def flags(defaults: dict[str, Any]) -> dict[str, Any]:
        return {
            name: False if name.endswith("use_fp16") else getattr(args, name) for name in defaults
        }

    if not any(name.startswith("output_blocks.") for name in state):
        return script_util.create_classifier(
            **flags(script_util.classifier_defaults())
        ), "classifier"
    if state["input_blocks.0.0.weight"].shape[1] == 6:
        create, defaults = (
            script_util.sr_create_model_and_diffusion,
            script_util.sr_model_and_diffusion_defaults,
        )
        return create(**flags(defaults()))[0], "upsampler"
    return script_util.create_model_and_diffusion(
        **flags(script_util.model_and_diffusion_defaults())
    )[0], "unet"


def record(network: Any, kind: str, args: argparse.Namespace) -> State:
    torch.manual_seed(0)
    size = args.large_size if kind == "upsampler" else args.image_size
    x, t = torch.randn(args.batch, 3, size, size), torch.linspace(700, 20, args.batch).round()
    if kind == "classifier":
        logits = network(x.requires_grad_(), t)
        y = torch.randint(logits.shape[1], (args.batch,))
        (gradient,) = torch.autograd.grad(logits.log_softmax(-1)[range(args.batch), y].sum(), x)
        return {"x": x, "t": t, "y": y, "logits": logits, "gradient": gradient}
    conditions = {}
    if network.num_classes:
        conditions["y"] = torch.randint(network.num_classes, (args.batch,))
    if kind == "upsampler":
        conditions["low_res"] = torch.rand(args.batch, 3, args.small_size, args.small_size) * 2 - 1
    with torch.no_grad():
        return {"x": x, "t": t, **conditions, "out": network(x, t, **conditions)}


def main() -> None:
    args = parse_arguments()
    try:
        state = load_state(args.checkpoint, args.key)
        network, kind = build(state, args)
        network.load_state_dict(state)
    except Exception as error:  # PyTorch and guided-diffusion raise many kinds
        cause = " ".join(str(error).split())[:300]
        sys.exit(
            f"error: {args.checkpoint}: guided-diffusion cannot load it with these flags ({cause})"
        )
    archive = io.BytesIO()
    np.savez(
        archive, **{k: v.detach().numpy() for k, v in record(network.eval(), kind, args).items()}
    )
    partial = args.reference.with_suffix(".npz.part")
    try:
        partial.write_bytes(archive.getvalue())
        partial.replace(args.reference)
    except OSError as error:
        partial.unlink(missing_ok=True)
        sys.exit(f"error: {args.reference}: cannot be written ({error.strerror}); check its folder")
    print(f"wrote {args.reference}", file=sys.stderr)


if __name__ == "__main__":
    main()
