import re
import sys

from tests.support.cases import ROOT
from tests.support.commands import succeeds


def imports_of(folder):
    sources = (path.read_text() for path in (ROOT / folder).rglob("*.py"))
    pattern = r"^\s*(?:from|import) ((?:convert|runtime_bridge)(?:\.\w+)?)"
    return {name for text in sources for name in re.findall(pattern, text, re.MULTILINE)}


def test_each_part_imports_only_what_lies_below_it():
    assert imports_of("convert/plumbing") == {"convert.plumbing"}
    assert all(name.startswith("convert") for name in imports_of("convert"))
    assert imports_of("runtime_bridge/binding") == {
        "runtime_bridge.binding",
        "runtime_bridge.errors",
        "runtime_bridge.sources",
    }
    of_converter = {name for name in imports_of("runtime_bridge") if name.startswith("convert")}
    assert of_converter == {"convert", "convert.arguments", "convert.cli", "convert.plumbing"}


def test_sampling_a_gguf_file_does_not_wait_for_the_converter(tmp_path, model):
    code = "import sys, runtime_bridge.cli as c; c.main(); print(*sys.modules)"
    words = ["sample", model.path, "-o", tmp_path / "a.png", "--steps", 1]
    imported = succeeds([sys.executable, "-c", code], *words).stdout.split()
    assert (tmp_path / "a.png").exists()
    assert {"convert.conversion", "gguf", "yaml"}.isdisjoint(imported)


def test_no_test_module_imports_another():
    pattern = re.compile(r"^\s*(from|import) tests\b.*\btest_", re.MULTILINE)
    assert [
        path for path in (ROOT / "tests").rglob("*.py") if pattern.search(path.read_text())
    ] == []
