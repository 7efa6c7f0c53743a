"""The manual's examples run, and the pages, files and options that it names exist."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from dprox.cli import main
from dprox.cli.arguments import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(?!# not run: )(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)")
# These pages write the files that their commands read. Tests in `cli` run the guides to genotypes
# and single cells.
WITH_FILES = {"results.md", "tables.md", "text.md"}


def commands(block):
    """The arguments of each dprox command in a block of shell."""
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["dprox"]]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in an empty folder. Commands without files must parse."""
    script = ModuleType("__main__")  # so that its classes reach workers as a script's would
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + block[2], page, "exec"), vars(script))
            continue
        for arguments in commands(block[2]):
            build_parser().parse_args(arguments)
            if page.name in WITH_FILES:
                assert main(arguments) == 0, arguments


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page))):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_page_is_linked_from_the_readme_or_the_architecture():
    indexes = prose(ROOT / "README.md") + prose(ROOT / "docs/architecture.md")
    linked = {Path(file).name for file, _ in LINK.findall(indexes)}
    assert {page.name for page in PAGES} - linked == {"README.md"}


def test_named_source_files_exist():
    named = {name for page in PAGES for name in re.findall(r"`(dprox/[\w/.]+)`", prose(page))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_option_is_on_the_page_of_the_command_line(capsys):
    text = (ROOT / "docs/command-line.md").read_text("utf-8")
    for command in set(re.findall(r"^\| \[?`dprox (\w+)", text, re.MULTILINE)):
        with pytest.raises(SystemExit):
            build_parser().parse_args([command, "--help"])
    offered = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert set(re.findall(r"--[a-z][\w-]+", text)) == offered | {"--version"}
