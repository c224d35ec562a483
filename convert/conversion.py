"""A whole conversion: read, recognise, choose types, write."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from convert import hub
from convert.architectures.flags import CLASSIFIER, SAMPLING, Flags, parse_flags
from convert.architectures.model import Value
from convert.architectures.recognition import Recognised, describe, recognise, recognise_diffusers
from convert.architectures.selection import Tensors, select_network, under_key
from convert.architectures.source import Network
from convert.configs import diffusers_folder
from convert.configs.flag_files import read_flag_file
from convert.containers.checkpoint import read_checkpoint
from convert.containers.folders import CHECKPOINT_SUFFIXES, find_model_candidates
from convert.errors import ConvertError, UsageError, blaming, some_of
from convert.output.atomic import StrPath
from convert.output.depfile import Depfile
from convert.output.guard import Guard, unless_empty
from convert.output.pieces import Output
from convert.output.raw import plan_raw
from convert.output.recipes import Recipe
from convert.output.writer import Progress, data_bytes, write_gguf


@dataclass(frozen=True)
class Summary:
    source: str
    target: str
    type: str
    model: str
    settings: Flags  # what the shapes hide, and where each value came from
    notes: list[str]
    tensors: int
    parameters: int
    source_bytes: int
    target_bytes: int
    bytes_by_type: dict[str, int]
    inputs: list[str]  # every file that the result was made from


@dataclass(frozen=True)
class _Plan:
    architecture: str
    title: str
    metadata: Mapping[str, Value]
    outputs: list[Output]
    notes: list[str]
    settings: Flags = field(default_factory=dict)
    config_paths: Sequence[StrPath] = ()


def locate_checkpoint(source: StrPath) -> Path:
    """The source itself, or the one checkpoint in a folder or a Hub repository."""
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        return hub.download(source)
    path = Path(source)
    with blaming(source):
        if not path.is_dir():
            return path
        if weights := diffusers_folder.find_weights(path):
            return weights
        candidates = find_model_candidates(path)
        if not candidates:
            raise ConvertError(
                f"the folder holds no {', '.join(CHECKPOINT_SUFFIXES)} file; name the "
                "checkpoint itself"
            )
        if len(candidates) > 1:
            names = some_of((candidate.relative_to(path) for candidate in candidates), 20)
            raise ConvertError(f"the folder holds {len(candidates)} checkpoints: {names}; name one")
        return candidates[0]


def recognise_configured(
    network: Network, path: Path, flags: Flags, configs: Sequence[Path]
) -> tuple[Recognised, Sequence[StrPath]]:
    """The model, and the configuration files that were read for it."""
    if network.family != "diffusers":
        saved = {name: value for file in configs for name, value in read_flag_file(file).items()}
        return recognise(network, saved | flags), configs
    if stray := [f"--{name}" for name in flags if name not in CLASSIFIER | SAMPLING]:
        raise ConvertError(
            f"these are diffusers weights, whose config.json stands in for {some_of(stray)}; leave "
            "the flags out"
        )
    unet, scheduler = diffusers_folder.find_configs(path, configs)
    return recognise_diffusers(network, unet, scheduler, flags), [unet.path, scheduler.path]


def _plan_model(
    tensors: Tensors,
    path: Path,
    recipe: Recipe,
    key: str | None,
    flags: Flags,
    configs: Sequence[Path],
) -> _Plan:
    network = select_network(tensors, key)
    recognised, config_paths = recognise_configured(network, path, flags, configs)
    model = recognised.model
    return _Plan(
        architecture="adm",
        title=describe(model.structure, network.family, model.kind),
        metadata=model.metadata(),
        outputs=[
            Output(
                tensor,
                recipe.of_model(tensor),
                is_kernel=len(tensor.shape) == 4,
            )
            for tensor in recognised.tensors
        ],
        notes=[*network.notes, *model.notes],
        settings=model.settings,
        config_paths=config_paths,
    )


@unless_empty
def _unless_gguf(path: Path) -> str | None:
    with path.open("rb") as file:
        return (
            None
            if file.read(4) == b"GGUF"
            else "the output would replace a checkpoint, or another file that is no GGUF"
        )


def to_gguf(
    source: StrPath,
    target: StrPath,
    type: str = "f16",
    *,
    flags: str | Sequence[str] | Mapping[str, object] = (),
    config: StrPath | Sequence[StrPath] = (),
    tensor_types: Mapping[str, str] | None = None,
    key: str | None = None,
    raw: bool = False,
    allow_non_finite: bool = False,
    depfile: StrPath | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Convert a checkpoint, or a folder that holds one. The options are the command line's.

    `flags` are guided-diffusion's, as text, words or a mapping. `tensor_types` maps name patterns
    to types. `progress` is called with the bytes written and the bytes in all. On any failure,
    `target` is left as it was.
    """
    given = parse_flags(flags)
    configs = [
        Path(file) for file in ([config] if isinstance(config, str | os.PathLike) else config)
    ]
    recipe = Recipe(type, tensor_types or {})
    if raw and (given or configs):
        raise UsageError(
            "--raw builds no model, so it takes no model flags or --config; leave them out"
        )
    if allow_non_finite and not raw:
        raise UsageError(
            "a model with NaN or infinite weights cannot sample; --allow-non-finite needs --raw"
        )

    path = locate_checkpoint(source)
    tensors = read_checkpoint(path)
    data_files = {tensor.path for tensor in tensors.values() if tensor.path} | {path}
    Guard([*data_files, *configs], overwrite).claim(target, _unless_gguf)
    with blaming(path):
        if raw:
            planned = plan_raw(under_key(tensors, key or None), recipe, allow_non_finite)
            plan = _Plan("raw", "raw tensors", planned.metadata, planned.outputs, planned.notes)
        else:
            plan = _plan_model(tensors, path, recipe, key, given, configs)
        recipe.check_all_used()
        inputs = sorted({os.fspath(file) for file in (*data_files, *plan.config_paths)})
        guard = Guard(inputs, overwrite)
        guard.check(target, _unless_gguf)
        rule = Depfile(depfile, os.fspath(target), inputs, guard) if depfile else None
        source_bytes = sum(file.stat().st_size for file in data_files)
        with guard.replacing(target, _unless_gguf) as partial:
            write_gguf(partial, plan.architecture, type, plan.metadata, plan.outputs, progress)
            target_bytes = partial.stat().st_size
        if rule:
            rule.write()

    bytes_by_type: Counter[str] = Counter()
    for output in plan.outputs:
        bytes_by_type[output.type] += data_bytes(output)
    return Summary(
        source=os.fspath(path),
        target=os.fspath(target),
        type=type,
        model=plan.title,
        settings=plan.settings,
        notes=plan.notes,
        tensors=len(plan.outputs),
        parameters=sum(math.prod(output.tensor.shape) for output in plan.outputs),
        source_bytes=source_bytes,
        target_bytes=target_bytes,
        bytes_by_type=dict(bytes_by_type.most_common()),
        inputs=inputs,
    )
