"""A whole conversion: read, recognise, choose types, write."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convert import measurement
from convert.architectures.description import describe
from convert.architectures.family import Doubt, Given, Recognised
from convert.architectures.flags import Flags, parse_flags
from convert.architectures.model import Value
from convert.containers.checkpoint import read_checkpoint
from convert.families.selection import Tensors, select_network, under_key
from convert.output.depfile import Depfile
from convert.output.pieces import Output
from convert.output.raw import plan_raw
from convert.output.recipes import Recipe
from convert.output.writer import Progress, data_bytes, write_gguf
from convert.plumbing.atomic import StrPath
from convert.plumbing.errors import UsageError, blaming
from convert.plumbing.guard import Guard, unless_empty
from convert.sources.locate import locate_checkpoint

FlagsArgument = str | Sequence[str] | Mapping[str, object]
ConfigArgument = StrPath | Sequence[StrPath]


@dataclass(frozen=True)
class Summary:
    source: str  # the file whose weights were taken
    key: str  # where in it they lie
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
    key: str = ""
    doubt: Doubt = field(default_factory=Doubt)


def _given(path: Path, flags: FlagsArgument, config: ConfigArgument, like: str | None) -> Given:
    configs = [config] if isinstance(config, str | os.PathLike) else config
    return Given(parse_flags(flags), [*map(Path, configs)], path, like)


def _recognise(tensors: Tensors, key: str | None, given: Given) -> Recognised:
    network = select_network(tensors, key)
    return network.family.recognise(network, given)


def recognise_checkpoint(
    source: StrPath,
    *,
    flags: FlagsArgument = (),
    config: ConfigArgument = (),
    key: str | None = None,
    like: str | None = None,
) -> Recognised:
    """The network and the settings that to_gguf would convert. It measures nothing."""
    path, _ = locate_checkpoint(source)
    with blaming(path):
        found = _recognise(read_checkpoint(path), key, _given(path, flags, config, like))
        if found.doubt.question:
            raise found.doubt.question
        return found


def _plan_model(recognised: Recognised, recipe: Recipe) -> _Plan:
    network, model = recognised.state, recognised.model
    return _Plan(
        architecture="adm",
        title=describe(model.structure, network.family.name, model.kind),
        metadata=model.metadata(),
        outputs=[
            Output(
                tensor,
                recipe.of_model(tensor),
                is_filter=tensor.shape[1:3] == (3, 3) and len(tensor.shape) == 4,
            )
            for tensor in recognised.tensors
        ],
        notes=[*network.notes, *model.notes],
        settings=model.settings,
        config_paths=recognised.configs,
        key=network.prefix.removesuffix("."),
        doubt=recognised.doubt,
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
    flags: FlagsArgument = (),
    config: ConfigArgument = (),
    tensor_types: Mapping[str, str] | None = None,
    key: str | None = None,
    like: str | None = None,
    measure: bool = True,
    raw: bool = False,
    allow_non_finite: bool = False,
    depfile: StrPath | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Convert a checkpoint, or a folder that holds one. The options are the command line's.

    `flags` are guided-diffusion's, as text, words or a mapping. `tensor_types` maps name patterns
    to types. Without `measure`, the weights are not asked about the settings that nobody stated.
    `progress` is called with the bytes written and the bytes in all. On any failure,
    `target` is left as it was.
    """
    given = _given(Path(), flags, config, like)
    recipe = Recipe(type, tensor_types or {})
    if raw and (given.flags or given.configs or like):
        raise UsageError(
            "--raw builds no model, so it takes no model flags or --config; leave them out"
        )
    if allow_non_finite and not raw:
        raise UsageError(
            "a model with NaN or infinite weights cannot sample; --allow-non-finite needs --raw"
        )

    path, choice = locate_checkpoint(source)
    tensors = read_checkpoint(path)
    data_files = {tensor.path for tensor in tensors.values() if tensor.path} | {path}
    Guard([*data_files, *given.configs], overwrite).claim(target, _unless_gguf)
    with blaming(path):
        if raw:
            planned = plan_raw(under_key(tensors, key or None), recipe, allow_non_finite)
            plan = _Plan("raw", "raw tensors", planned.metadata, planned.outputs, planned.notes)
        else:
            plan = _plan_model(_recognise(tensors, key, replace(given, checkpoint=path)), recipe)
        recipe.check_all_used()
        inputs = sorted({os.fspath(file) for file in (*data_files, *plan.config_paths)})
        guard = Guard(inputs, overwrite)
        guard.check(target, _unless_gguf)
        rule = Depfile(depfile, os.fspath(target), inputs, guard) if depfile else None
        source_bytes = sum(file.stat().st_size for file in data_files)
        with guard.replacing(target, _unless_gguf) as partial:
            write_gguf(partial, plan.architecture, type, plan.metadata, plan.outputs, progress)
            target_bytes = partial.stat().st_size
            findings = measurement.settle(plan.doubt, partial if measure else None)
        if rule:
            rule.write()

    bytes_by_type: Counter[str] = Counter()
    for output in plan.outputs:
        bytes_by_type[output.type] += data_bytes(output)
    return Summary(
        source=os.fspath(path),
        key=plan.key,
        target=os.fspath(target),
        type=type,
        model=plan.title,
        settings=plan.settings,
        notes=[*choice, *plan.notes, *findings],
        tensors=len(plan.outputs),
        parameters=sum(math.prod(output.tensor.shape) for output in plan.outputs),
        source_bytes=source_bytes,
        target_bytes=target_bytes,
        bytes_by_type=dict(bytes_by_type.most_common()),
        inputs=inputs,
    )
