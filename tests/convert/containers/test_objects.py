import argparse
import collections
import sys

import numpy as np
import pytest

import convert
from tests.support import torch_files as tf

W = np.float32([1, 2])
Point = collections.namedtuple("Point", "x y")


def read(tmp_path, value, protocol=2):
    return convert.read_checkpoint(tf.save(value, tmp_path / "m.pt", protocol))


def test_nothing_is_imported_or_called(tmp_path):
    marker = tmp_path / "marker"
    value = {
        "open": tf.Global("builtins", "open")(str(marker), "w"),
        "module": tf.Global("this", "s"),
        "w": tf.tensor(W),
    }
    assert list(read(tmp_path, value)) == ["w"]
    assert not marker.exists()
    assert "this" not in sys.modules


@pytest.mark.parametrize("protocol", range(1, 6))
def test_names_follow_keys_indices_and_attributes(tmp_path, protocol):
    w = tf.tensor(W)
    value = {
        7: [None, (w,)],
        "args": argparse.Namespace(mean=w),
        "ordered": collections.OrderedDict(a=w),
        "point": Point(1, w),
        "queue": collections.deque([w]),
        "set": {w},
        "array": np.arange(3),
    }
    names = ["7.1.0", "args.mean", "ordered.a", "point.1", "queue.0", "set.0"]
    assert list(read(tmp_path, value, protocol)) == names


def test_shared_objects_keep_every_name_and_cycles_end(tmp_path):
    shared = {"w": tf.tensor(W)}
    root = {"a": shared, "b": shared}
    shared["parent"] = root
    assert list(read(tmp_path, root)) == ["a.w", "b.w"]


def test_a_knot_of_references_without_tensors_costs_nothing(tmp_path):
    knot = [[] for _ in range(30)]
    for node in knot:
        node.extend(knot)
    assert list(read(tmp_path, {"config": knot, "w": tf.tensor(W)})) == ["w"]


@pytest.mark.parametrize("value", [{"a.b": 1, "a": {"b": 2}}, {0: 1, "0": 2}])
def test_two_tensors_of_one_name_are_refused(tmp_path, value):
    def filled(node):
        return {k: filled(v) for k, v in node.items()} if isinstance(node, dict) else tf.tensor(W)

    with pytest.raises(convert.ConvertError, match="both named"):
        read(tmp_path, filled(value))


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_tensor_from_another_device_keeps_its_data_in_the_pickle(tmp_path, protocol, order):
    values = np.arange(6, dtype=">f4").reshape(2, 3).copy(order)
    rebuild = tf.Global("torch._utils", "_rebuild_device_tensor_from_numpy")
    tensor = read(
        tmp_path, rebuild(values, tf.Global("torch", "float16"), "xla:0", False), protocol
    )[""]
    np.testing.assert_array_equal(tensor.numpy(), values.astype(np.float16), strict=True)


def test_a_very_old_parameter_is_built_from_its_state(tmp_path):
    old = tf.Call(
        tf.Global("torch.nn.parameter", "Parameter"), (), (tf.tensor(W), None, None, True, False)
    )
    assert read(tmp_path, {"w": old})["w"].numpy().tolist() == [1, 2]


@pytest.mark.parametrize("save", [tf.save, tf.save_legacy])
def test_an_unknown_dtype_is_named_with_its_tensor(tmp_path, save):
    odd = tf.view(tf.Storage(W, kind="Posit"), 0, [2], [1])
    with pytest.raises(convert.ConvertError, match="'odd' has the unknown dtype PositStorage"):
        convert.read_checkpoint(save({"odd": odd}, tmp_path / "m.pt"))


def test_an_unknown_rebuild_function_is_not_passed_over(tmp_path):
    with pytest.raises(convert.ConvertError, match="'w' is built by _rebuild_tensor_v9"):
        read(tmp_path, {"w": tf.Global("torch._utils", "_rebuild_tensor_v9")()})
