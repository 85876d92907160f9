"""What can be checked of every page at once. Each part's own tests run its page's examples."""

import re
import shlex
import subprocess
import sys

import click
import pytest

from aitai import load_setup
from compat.surface import command_tree
from support.guides import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
KEYS = {*load_setup().settings, "budget_usd", "tasks.models", "tasks.seconds"}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def parse(command, words):
    """The options that the words give. An unknown command or flag is an error."""
    while isinstance(command, click.Group) and words:
        command, words = command.commands[words[0]], words[1:]
    return command.make_parser(click.Context(command)).parse_args(words)[0]


@every_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    for path in re.findall(r"\b(?:examples|benchmarks|scripts|core|tests)/[\w./-]*\w", text):
        assert (ROOT / path).exists(), path


def test_every_command_and_flag_in_the_docs_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    lines = re.findall(r"^(?:\$ |scripts/)?aitai (.*)", "".join(blocks), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        settings = parse(command_tree(), shlex.split(line, comments=True)).get("settings")
        settings = settings if isinstance(settings, list) else []
        for key in (each.partition("=")[0] for each in settings):
            assert key in KEYS or key.partition(".")[0] in ("policy", "backend"), line


def test_the_readme_lists_every_page():
    listed = re.findall(r"\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert {ROOT / each for each in listed} == set(PAGES[2:])


def test_the_learning_tables_are_those_of_the_stored_episodes():
    script = [sys.executable, ROOT / "benchmarks" / "learning_summary.py"]
    printed = subprocess.run(script, capture_output=True, encoding="utf-8", check=True).stdout
    tables = printed.strip().split("\n\n")
    assert len(tables) == 6
    for table in tables:
        assert table in (ROOT / "docs" / "learning.md").read_text("utf-8")
