"""Whether a checkpoint is a published model. Its shapes alone never prove that."""

from collections.abc import Sequence

from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.plumbing.near_misses import suggestion
from convert.settings.kinds import RGB
from convert.settings.published import Published
from convert.settings.visible_flags import attention_fits, contradictions

IMAGENET_CLASSES = 1000


def _is_built_like(structure: Structure, model: Published) -> bool:
    """Whatever its channels and classes are, which a fine-tuning may have changed."""
    flags = {name: flag for name, flag in model.flags.items() if name != "class_cond"}
    return not any(contradictions(structure, flags)) and attention_fits(
        structure, model.attention_resolutions, model.image_size
    )


def with_same_shapes(
    structure: Structure, published: Sequence[Published], name: str = ""
) -> Published | None:
    """Where several have them, the one that is called `name`."""
    for model in sorted(published, key=lambda model: not model.is_called(name)):
        if (
            structure.in_channels == RGB * (2 if model.small_size else 1)
            and structure.out_channels == RGB * (2 if model.learn_sigma else 1)
            and structure.class_count == IMAGENET_CLASSES * model.class_cond
            and structure.embedding_channels == 4 * structure.sinusoid_channels
            and _is_built_like(structure, model)
        ):
            return model
    return None


def named_by_user(structure: Structure, published: Sequence[Published], name: str) -> Published:
    """The model that --like means."""
    named = [model for model in published if model.is_called(name)]
    for model in named:
        if _is_built_like(structure, model):
            return model
    remedy = "give the flags that the model was trained with"
    if same := with_same_shapes(structure, published):
        remedy = f"the shapes are those of {same.name}"
    elif not named:
        remedy = suggestion(name, " ".join(m.files for m in published).split(), remedy)
    cause = "has other shapes" if named else "is no published model of this family"
    raise ConvertError(f"--like {name} {cause}; {remedy}")
