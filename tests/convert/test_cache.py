"""The cache of conversions: what it makes again, and what it removes."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import convert
from convert.cache import cache_folder
from convert.plumbing.atomic import replacing
from tests.support import edm_files
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import CONVERT, ENVIRONMENT, succeeds

ARRAYS = edm_files.weights("ddpm++", 8, (1, 2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def source(tmp_path):
    return edm_files.save(tmp_path / "source.pkl", ARRAYS)


def cached(source):
    return convert.cached_gguf(source, quiet=True)


def last_used_at(entry, time):
    for path in entry.parent.glob(f"{entry.stem}.*"):
        os.utime(path, (time, time))


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:-100],
        lambda whole: bytes(len(whole)),
        lambda whole: whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:],
    ],
)
def test_a_damaged_entry_is_made_again(source, damage):
    entry = cached(source)
    whole, before = entry.read_bytes(), entry.stat()
    entry.write_bytes(damage(whole))
    os.utime(entry, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached(source).read_bytes() == whole


@pytest.mark.parametrize("text", ["", "[1]", "{}"])
def test_a_damaged_record_is_made_again(source, text):
    record = cached(source).with_suffix(".json")
    whole = record.read_text()
    record.write_text(text)
    cached(source)
    assert record.read_text() == whole


@pytest.mark.parametrize("name", ["a", "a" * 60])
def test_only_the_partial_files_of_dead_processes_go(source, name):
    source = source.rename(source.with_stem(name))
    with replacing(cached(source)) as live:
        (dead := live.with_name(f"{live.name[:-13]}0123abcd.part")).touch()
        edm_files.save(source, ARRAYS, "VPPrecond")
        cached(source)
        assert (live.exists(), dead.exists()) == (True, False)


def test_a_rename_leaves_no_copy_and_a_copy_evicts_nothing(tmp_path, source, folder):
    for name in ("b.pkl", "c.pkl"):
        cached(source)
        source = source.rename(tmp_path / name)
    entry = cached(source)
    assert set(folder.iterdir()) == {entry, entry.with_suffix(".json")}
    (link := tmp_path / "d.pkl").hardlink_to(source)
    assert {cached(link), entry} == set(folder.glob("*.gguf"))


def test_the_entries_used_longest_ago_make_room(tmp_path, monkeypatch, folder):
    sources = [edm_files.save(tmp_path / f"{name}.pkl", ARRAYS) for name in "abc"]
    entries = [cached(source) for source in sources]
    monkeypatch.setenv("ADM_CACHE_GB", str(2.5e-9 * entries[0].stat().st_size))
    cached(sources[2])
    assert all(entry.exists() for entry in entries)  # another process may be about to open them
    for time, entry in enumerate(entries):
        last_used_at(entry, time)
    cached(sources[0])
    assert set(folder.glob("*.gguf")) == {entries[0], entries[2]}


def test_nothing_else_in_the_folder_is_removed(monkeypatch, source, folder):
    names = ["mine.gguf", "mine.json", "mine.part", ".mine.gguf.0123abcd.part", "../ggml-1.0.0/a.c"]
    others = [folder / name for name in names]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (0, 0))
    monkeypatch.setenv("ADM_CACHE_GB", "0")
    assert cached(source).exists()
    assert all(path.exists() for path in others)


def test_several_may_ask_at_once(source, folder):
    with ThreadPoolExecutor(3) as pool:
        (entry,) = set(pool.map(cached, [source] * 3))
    assert set(folder.iterdir()) == {entry, entry.with_suffix(".json")}


@pytest.mark.parametrize("text", ["2 GB", "-1", "nan"])
def test_a_bound_that_is_no_size_is_named(monkeypatch, source, text):
    monkeypatch.setenv("ADM_CACHE_GB", text)
    with pytest.raises(convert.ConvertError, match="ADM_CACHE_GB"):
        cached(source)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other places")
def test_the_usual_place(tmp_path, monkeypatch):
    monkeypatch.delenv("ADM_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "adm-gguf"


def test_measuring_the_weights_leaves_nothing_in_the_cache(tmp_path):
    environment = ENVIRONMENT | {"ADM_CACHE_DIR": str(tmp_path / "cache")}
    done = succeeds(CONVERT, DIGITS, tmp_path / "a.gguf", "--config", DIGITS_FLAGS, env=environment)
    assert "not measured" not in done.stderr
    assert not list(tmp_path.glob("cache/**/*.gguf"))
