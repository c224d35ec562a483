"""How the ranks of one machine divide its hardware. tests/integration runs real ones."""

import os
from types import SimpleNamespace

import pytest

from runtime_bridge.commands import ranks


def rank_among(monkeypatch, rank, everyones_cores):
    machine = SimpleNamespace(
        rank=rank, size=len(everyones_cores), allgather=lambda _: everyones_cores
    )
    monkeypatch.setenv("PMI_SIZE", "8")
    monkeypatch.setattr(ranks, "_join_world", lambda: (machine, machine))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: everyones_cores[rank], raising=False)
    return ranks.Ranks()


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("auto", ["cuda:0", "cuda:1", "cuda:0"]),
        ("vulkan", ["vulkan:0"] * 3),
        ("cuda:1", ["cuda:1"] * 3),
        ("cpu", ["cpu"] * 3),
        ("metal", ["metal"] * 3),  # for the library to refuse
    ],
)
def test_gpus_are_taken_in_turn(monkeypatch, asked, expected):
    devices = [SimpleNamespace(name=name) for name in ("cuda:0", "cuda:1", "vulkan:0", "cpu")]
    monkeypatch.setattr(ranks, "list_devices", lambda: devices)
    assert [rank_among(monkeypatch, i, [{0}] * 3).own_device(asked) for i in range(3)] == expected


@pytest.mark.parametrize(
    ("everyones_cores", "usable", "expected"),
    [
        ([set(range(8))] * 2, 8, 4),
        ([set(range(4)), set(range(4, 8))], 4, 4),  # the launcher has bound each
        ([set(range(64))] * 2, 4, 2),  # a container's quota
        ([{0, 1}] * 3, 2, 1),
    ],
)
def test_cores_are_divided(monkeypatch, everyones_cores, usable, expected):
    monkeypatch.setattr(ranks, "default_threads", lambda: usable)
    assert rank_among(monkeypatch, 0, everyones_cores).own_threads() == expected
