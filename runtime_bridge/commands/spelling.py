"""The other ways in which people type our options, and suggestions for the rest."""

from collections.abc import Collection, Sequence

from convert.arguments import is_model_flag
from convert.plumbing.near_misses import suggestion
from convert.plumbing.terminal import BOOLEANS

_OF_GUIDED_DIFFUSION = {
    "--timestep_respacing": "--respacing",
    "--classifier_path": "--classifier",
    "--base_samples": "--low-res",
}
_OF_USE_DDIM = {word: "ddim" if is_true else "ddpm" for word, is_true in BOOLEANS.items()}


def respelt(words: Sequence[str], known: Collection[str]) -> list[str]:
    """With hyphens for underscores, and our names for those of guided-diffusion's scripts."""
    result: list[str] = []
    sampler, pending = None, list(reversed(words))
    while pending:
        name, equals, value = (word := pending.pop()).partition("=")
        ours = _OF_GUIDED_DIFFUSION.get(name, name.replace("_", "-"))
        if name in known or not name.startswith("--"):
            result.append(word)
        elif (
            name in ("--use_ddim", "--model_path") and "--sampler" in known and (equals or pending)
        ):
            value = value if equals else pending.pop()
            if name == "--model_path":
                result.insert(0, value)
            else:
                sampler = _OF_USE_DDIM.get(value.lower(), value)
        else:
            result.append(ours + equals + value if ours in known else word)
            if name == "--timestep_respacing" and "--sampler" in known:
                sampler = sampler or "ddpm"  # as there; a later --sampler prevails
    return [*(["--sampler", sampler] if sampler else []), *result]


def complaint(word: str, known: Collection[str]) -> str:
    name = word.partition("=")[0]
    if is_model_flag(name):
        return f"{name} is a setting of the model; leave it out, or give it to `adm convert`"
    return f"'{word}' is not known; {suggestion(name, known)}"
