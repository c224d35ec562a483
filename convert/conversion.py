"""A whole conversion: read, recognise, choose types, write."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convert import measurement
from convert.containers.checkpoint import read_checkpoint
from convert.containers.gguf_files import is_gguf, read_gguf
from convert.families.selection import select_network, under_key
from convert.live.network import ORIGIN, LiveNetwork, is_module
from convert.networks.program import Key
from convert.output import about
from convert.output.depfile import Depfile
from convert.output.pieces import Output
from convert.output.raw import plan_raw
from convert.output.recipes import FILE_TYPES, Recipe
from convert.output.writer import Progress, data_bytes, write_gguf
from convert.plumbing.atomic import StrPath
from convert.plumbing.errors import ConvertError, UsageError, blaming
from convert.plumbing.guard import Guard, unless_empty
from convert.rivals import can_be_measured
from convert.settings import published
from convert.settings.flags import parse_flags
from convert.settings.given import Doubt, Given, Recognised
from convert.settings.identity import IMAGENET_CLASSES
from convert.settings.values import Flags
from convert.sources import converted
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
    metadata: Mapping[str, Key]
    outputs: list[Output]
    notes: list[str]
    data_files: set[Path]
    type: str  # of the file
    settings: Flags = field(default_factory=dict)
    config_paths: Sequence[StrPath] = ()
    key: str = ""
    doubt: Doubt = field(default_factory=Doubt)


def _given(path: Path, flags: FlagsArgument, config: ConfigArgument, like: str | None) -> Given:
    configs = [config] if isinstance(config, str | os.PathLike) else config
    return Given(parse_flags(flags), [*map(Path, configs)], path, like)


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
        found = select_network(read_checkpoint(path), key).recognise(
            _given(path, flags, config, like)
        )
        if found.doubt.question:
            raise found.doubt.question
        return found


def _parameters(outputs: Sequence[Output]) -> int:
    return sum(math.prod(output.tensor.shape) for output in outputs)


def _plan_checkpoint(
    given: Given, key: str | None, recipe: Recipe, raw: bool = False, lenient: bool = False
) -> _Plan:
    tensors = read_checkpoint(given.checkpoint)
    files = {tensor.path for tensor in tensors.values() if tensor.path} | {given.checkpoint}
    if raw:
        plan = plan_raw(under_key(tensors, key or None), recipe, lenient)
        return _Plan(
            "raw", "raw tensors", plan.metadata, plan.outputs, plan.notes, files, recipe.type
        )
    return _plan_model(select_network(tensors, key).recognise(given), given, recipe, files)


def _plan_model(found: Recognised, given: Given, recipe: Recipe, files: set[Path]) -> _Plan:
    model, keys = found.model, found.model.keys()
    title = model.structure.describe(found.family + " latent" * bool(model.autoencoder), model.kind)
    files = files | {part.path for tensor in model.tensors for part in tensor.parts if part.path}
    outputs = [Output.of_model(tensor, recipe.of_model(tensor)) for tensor in model.tensors]
    may_be_published = (
        any(setting.origin == published.ORIGIN for setting in found.settings.values())
        or (model.kind == "classifier" and model.structure.out_channels == IMAGENET_CLASSES)
        or found.family == "EDM"  # whose file names are like no one else's
    )
    texts = about.about(
        given.checkpoint, title, _parameters(outputs), found.settings, may_be_published
    )
    return _Plan(
        "adm",
        title,
        keys | texts,
        outputs,
        list(found.notes),
        files,
        recipe.type,
        found.settings,
        found.configs,
        found.state.prefix.removesuffix("."),
        found.doubt if can_be_measured(keys) else Doubt(question=found.doubt.question),
    )


def _plan_gguf(path: Path, recipe: Recipe, keeps_types: bool) -> _Plan:
    keys, stored = read_gguf(path)
    metadata, tensors = converted.checked(keys, stored)
    outputs = [converted.output_of(tensor, recipe, keeps_types) for tensor in tensors]
    recoded = (t.type for t, o in zip(tensors, outputs, strict=True) if not o.is_encoded)
    notes = []
    if any(name.startswith("q") for name in recoded):
        notes = ["the source is quantised, and its errors stay; its checkpoint would do better"]
    title = str(keys.get("general.description", metadata["adm.kind"]))
    texts = about.carried_over(keys)
    if "converter.version" not in keys:
        texts = about.about(path, title, _parameters(outputs), {}, may_be_published=False) | texts
    coarsest = max((output.type for output in outputs), key=FILE_TYPES.index, default="f16")
    type = coarsest if keeps_types else recipe.type
    return _Plan(
        "adm", title, metadata | texts, outputs, notes, {path}, type, about.settings_in(keys)
    )


@unless_empty
def unless_gguf(path: Path) -> str | None:
    cause = "the output would replace a checkpoint, or another file that is no GGUF"
    return None if is_gguf(path) else cause


def to_gguf(
    source: StrPath | Any,
    target: StrPath,
    type: str | None = None,
    *,
    flags: FlagsArgument = (),
    config: ConfigArgument = (),
    tensor_types: Mapping[str, str] | None = None,
    key: str | None = None,
    like: str | None = None,
    measure: bool = True,
    insist: bool = False,
    raw: bool = False,
    allow_non_finite: bool = False,
    depfile: StrPath | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Convert a checkpoint, a folder, one of our GGUF files, or a live PyTorch module.

    The options are the command line's.
    Without a `type`, a checkpoint becomes f16, and a GGUF file keeps its types.
    `flags` are guided-diffusion's, as text, words or a mapping. `tensor_types` maps name patterns
    to types. Without `measure`, the weights are not asked about the settings. With `insist`, they
    may contradict those that were stated.
    `progress` is called with the bytes written and the bytes in all. On any failure,
    `target` is left as it was.
    """
    given = _given(Path(), flags, config, like)
    recipe = Recipe(type or "f16", tensor_types or {})
    if raw and (given.flags or given.configs or like):
        raise UsageError(
            "--raw builds no model, so it takes no model flags or --config; leave them out"
        )
    if allow_non_finite and not raw:
        raise UsageError(
            "a model with NaN or infinite weights cannot sample; --allow-non-finite needs --raw"
        )

    if (is_live := is_module(source)) and raw:
        raise UsageError("--raw takes only a file; save the module's state_dict, and give that")
    path, choice = (
        (Path(ORIGIN, source.__class__.__name__), []) if is_live else locate_checkpoint(source)
    )
    given = replace(given, checkpoint=path)
    with blaming(path):
        live = LiveNetwork(source, key) if is_live else None

        def planned(given: Given) -> _Plan:
            if live:
                return _plan_model(live.recognise(given), given, recipe, set())
            return _plan_checkpoint(given, key, recipe, raw, allow_non_finite)

        if live or not is_gguf(path):
            plan = planned(given)
        elif raw or key or like or given.flags or given.configs:
            raise UsageError("this is a GGUF file, which holds its settings; give only its types")
        elif os.path.isfile(target) and unless_gguf(Path(target)):
            cause = "the source is a GGUF file and this is not"
            raise ConvertError(f"{cause}; give the checkpoint first and the output second", target)
        else:
            plan = _plan_gguf(path, recipe, keeps_types=type is None)
        recipe.check_all_used()
        inputs = sorted({os.fspath(file) for file in (*plan.data_files, *plan.config_paths)})
        guard = Guard(inputs, overwrite)
        guard.claim(target, unless_gguf)
        rule = Depfile(depfile, os.fspath(target), inputs, guard) if depfile else None
        if plan.doubt.question and not measure:
            raise plan.doubt.question
        source_bytes = sum(file.stat().st_size for file in plan.data_files)
        with guard.replacing(target, unless_gguf) as partial:
            write_gguf(partial, plan.architecture, plan.type, plan.metadata, plan.outputs, progress)
            measured, findings = (
                measurement.measure(plan.doubt, partial, insist) if measure else ({}, [])
            )
            if measured:
                first, plan = plan, planned(replace(given, measured=measured))
            if question := plan.doubt.question:
                raise question
            if measured and plan.metadata != first.metadata:
                write_gguf(partial, "adm", plan.type, plan.metadata, plan.outputs, progress)
            target_bytes = partial.stat().st_size
        if rule:
            rule.write()

    bytes_by_type: Counter[str] = Counter()
    for output in plan.outputs:
        bytes_by_type[output.type] += data_bytes(output)
    return Summary(
        source=os.fspath(path),
        key=plan.key,
        target=os.fspath(target),
        type=plan.type,
        model=plan.title,
        settings=plan.settings,
        notes=[*choice, *plan.notes, *findings],
        tensors=len(plan.outputs),
        parameters=_parameters(plan.outputs),
        source_bytes=source_bytes,
        target_bytes=target_bytes,
        bytes_by_type=dict(bytes_by_type.most_common()),
        inputs=inputs,
    )


def with_fitted_sampler(source: StrPath, target: Path, table: Mapping[str, list[float]]) -> None:
    """Copy a GGUF file, with these keys in place of any fitted sampler's. It checks no target."""
    with blaming(source):
        plan = _plan_gguf(Path(source), Recipe("f16", {}), keeps_types=True)
        keys = {k: v for k, v in plan.metadata.items() if not k.startswith("adm.fitted.")}
        write_gguf(target, "adm", plan.type, keys | dict(table), plan.outputs)
