"""Chooses among the checkpoints of a folder or a repository, by their names."""

import re
from collections.abc import Sequence

from convert.containers.folders import CHECKPOINT_SUFFIXES
from convert.containers.shards import INDEX_SUFFIX
from convert.plumbing.errors import ConvertError, some_of

Choice = tuple[str, list[str]]  # the name, and a note if others were passed over for it

# In diffusers' order of preference.
_DIFFUSERS_FILES = [
    f"diffusion_pytorch_model{ending}"
    for variant in ("", ".fp16")
    for suffix in (".safetensors", ".bin")
    for ending in (
        variant + suffix,
        f"{suffix}.index{variant}.json",
        f"{variant}{suffix}.index.json",
    )
]
_DIFFUSERS_PATH = re.compile(
    rf"(?:checkpoint-(\d+)/)?(unet_ema/|unet/)?({'|'.join(map(re.escape, _DIFFUSERS_FILES))})"
)
_GUIDED_EMA = re.compile(r"(.*/)?ema[a-z]*_(0\.\d+)_[a-z]*(\d+)\.pt")


def _of_diffusers(names: Sequence[str], is_published: bool) -> Choice | None:
    """A pipeline, a checkpoint-N folder, or the training run that holds those."""

    def rank(match: re.Match[str]) -> tuple[float, ...]:
        step, part, file = match.groups()
        finished = step is None
        order = -_DIFFUSERS_FILES.index(file)
        return (
            is_published and finished,
            part == "unet_ema/",
            finished,
            int(step or 0),
            bool(part),
            order,
        )

    if not (matches := [match for name in names if (match := _DIFFUSERS_PATH.fullmatch(name))]):
        return None
    best = max(matches, key=rank)
    if all(match.groups()[:2] == best.groups()[:2] for match in matches):
        return best[0], []
    what = "EMA weights" if best[2] == "unet_ema/" else "weights"
    what = f"newest {what}, of step {best[1]}" if best[1] else what
    return best[0], [f"took the {what}: {best[0]}; name another folder to choose it"]


def _of_guided_diffusion(names: Sequence[str]) -> Choice | None:
    """A training run, with ema_RATE_STEP.pt beside modelSTEP.pt and optSTEP.pt."""
    averages = [name for name in names if name.rpartition("/")[2].startswith("ema")]
    matches = [match for name in averages if (match := _GUIDED_EMA.fullmatch(name))]
    if len(matches) < len(averages) or len({match[1] for match in matches}) != 1:
        return None
    best = max(matches, key=lambda match: (int(match[3]), float(match[2])))
    what = f"newest EMA weights, of step {int(best[3])}"
    return best[0], [f"took the {what}: {best[0]}; name another file to choose it"]


def choose(names: Sequence[str], place: str, is_published: bool = False) -> Choice:
    """`names` are relative, with slashes. If published, a pipeline prevails over its run."""
    if len(names) == 1:
        return names[0], []
    if choice := _of_diffusers(names, is_published) or _of_guided_diffusion(names):
        return choice
    if not names:
        raise ConvertError(
            f"the {place} holds no {', '.join(CHECKPOINT_SUFFIXES)} file; name the "
            "checkpoint itself"
        )
    if is_published and len(indexes := [*filter(INDEX_SUFFIX.search, names)]) == 1:
        return indexes[0], []  # the rest are its shards
    raise ConvertError(
        f"the {place} holds {len(names)} checkpoints: {some_of(names, 20)}; name one"
    )
