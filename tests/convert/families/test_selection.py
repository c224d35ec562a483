import numpy as np
import pytest

import convert
from tests.support import cases
from tests.support import torch_files as tf
from tests.support.networks import CASE, convert_object, model_in, network_of

WEIGHTS = cases.weights(CASE)
SHAPES = cases.case(CASE)["tensors"]
RIGHT = tf.tensors(WEIGHTS)
OTHER = tf.tensors({name: -values for name, values in WEIGHTS.items()})
OPTIMISER = {"state": {0: {"exp_avg": tf.tensor(np.zeros(2, np.float32))}}}


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def flat_buffers():
    """fp16 training saves views into one buffer of vectors and one of matrices."""
    views = {}
    for is_vector in (True, False):
        group = {k: v for k, v in reversed(WEIGHTS.items()) if (v.ndim == 1) == is_vector}
        storage, offset = tf.Storage(np.concatenate([v.ravel() for v in group.values()])), 0
        for name, values in group.items():
            views[name] = tf.view(storage, offset, values.shape, [s // 4 for s in values.strides])
            offset += values.size
    return views


def channels_last(values):
    if values.ndim != 4:
        return tf.tensor(values)
    stored = np.ascontiguousarray(values.transpose(0, 2, 3, 1))
    return tf.view(
        tf.Storage(stored.ravel()),
        0,
        values.shape,
        [s // 4 for s in stored.transpose(0, 3, 1, 2).strides],
    )


@pytest.mark.parametrize(
    ("value", "key"),
    [
        ({"state_dict": RIGHT, "optimizer": OPTIMISER}, None),
        ({"model": prefixed("_orig_mod.module.", RIGHT)}, None),
        ({"model": OTHER, "ema": RIGHT}, None),
        ({"schema": OTHER, "non_ema": OTHER, "netEMA": RIGHT}, None),
        ({"ema": {"online_model": OTHER, "ema_model": RIGHT}}, None),
        ({**OTHER, "ema": RIGHT}, None),
        ({**RIGHT, "ema": OTHER}, ""),
        ({"model": prefixed("module.", RIGHT), "model_ema": OTHER}, "model"),
        ([prefixed("module.", OTHER), OPTIMISER, 3, 100, RIGHT], "4"),
        ({"model": OTHER, "ema": {"decay": 0.9, "shadow_params": [*RIGHT.values()]}}, None),
        ({**OTHER, "shadow_params": [*RIGHT.values()]}, None),
        ({"model": OTHER, "ema": {"shadow_params": [*RIGHT.values()]}}, "ema"),
        ({"model": RIGHT, "ema": {"shadow_params": [*OTHER.values()]}}, "model"),
        (flat_buffers(), None),
        ({name: channels_last(values) for name, values in WEIGHTS.items()}, None),
        (tf.tensors({name: values.astype(np.float64) for name, values in WEIGHTS.items()}), None),
    ],
)
def test_any_wrapping_gives_the_same_model(tmp_path, converted, value, key):
    convert_object(tmp_path, value, key=key)
    assert model_in(tmp_path / "out.gguf") == model_in(converted(CASE, "f16"))


def test_taking_the_ema_is_reported(tmp_path):
    assert (
        "EMA weights under 'ema', not 'model'"
        in convert_object(tmp_path, {"model": OTHER, "ema": RIGHT}).notes[0]
    )


@pytest.mark.parametrize(
    ("value", "key", "cause"),
    [
        ([OTHER, RIGHT], None, "under '0', '1'; choose one with --key"),
        ({"ema_0.999": OTHER, "ema_0.9999": RIGHT}, None, "choose one with --key"),
        ({"model": RIGHT}, "mode", "the first keys are model"),
        ({"shadow_params": [*RIGHT.values()]}, None, "ema.copy_to"),
        ({"net": RIGHT, "shadow_params": [*RIGHT.values()][::-1]}, None, "give --key 'net'"),
        (OPTIMISER, None, "optimiser"),
        ({}, None, "no tensors"),
        ({"fc.weight": tf.tensor(np.zeros(2))}, None, "--raw"),
        ({**RIGHT, "out.2.bias": tf.tensor(np.zeros(6, np.int8))}, None, "of type int8"),
    ],
)
def test_without_one_clear_network(tmp_path, value, key, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        convert_object(tmp_path, value, key=key)


@pytest.mark.parametrize(
    "case", [CASE, "conv_resample", "classifier_attention", "classifier_adaptive"]
)
def test_any_missing_tensor_is_named(case):
    shapes = cases.case(case)["tensors"]
    for name in set(shapes) - {"label_emb.weight"}:  # without that, it is an unconditional model
        with pytest.raises(convert.ConvertError, match="is missing") as error:
            network_of({k: shape for k, shape in shapes.items() if k != name}).describe()
        assert f"'{name}'" in str(error.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"adapter.weight": [4]}, "no use for adapter.weight"),
        (
            {"out.0.weight": [64]},
            r"'out.0.weight' has shape \(64,\), where the rest .* needs \(32,\)",
        ),
        ({"time_embed.0.weight": []}, "impossible shape"),
        ({"input_blocks.0.0.weight": [32, 3, 3]}, "1-D UNet"),
        ({"input_blocks.0.0.weight": [32, 3, 3, 3, 3]}, "3-D UNet"),
        ({"middle_block.1.transformer_blocks.0.norm1.weight": [64]}, "latent-diffusion"),
        ({"first_stage_model.encoder.conv_in.weight": [4]}, "latent-diffusion"),
    ],
)
def test_other_networks_are_refused_by_name(change, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        network_of(SHAPES | change).describe()
