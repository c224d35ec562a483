"""Every page, picture and heading that the docs or the source refer to exists."""

import re

from tests.support.cases import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "models/README.md"]
SOURCE_FOLDERS = ("cmake", "convert", "cpp", "examples", "runtime_bridge", "scripts", "tests")
SOURCE_SUFFIXES = (".py", ".c", ".cpp", ".h", ".cu", ".cuh", ".sh", ".cmake", ".txt", ".js", ".md")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_links_in_the_docs_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not exists(link, page)] == []


def test_the_pages_that_the_source_names_exist():
    links = [
        (path, link)
        for folder in SOURCE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in SOURCE_SUFFIXES and path.is_file() and "node_modules" not in path.parts
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.\w+(?:#[\w-]+)?", path.read_text("utf-8"))
    ]
    assert links
    readme = ROOT / "README.md"
    assert [f"{path.name}: {link}" for path, link in links if not exists(link, readme)] == []
