"""What can be checked of every page at once. Each part's own tests run its page's examples."""

import os
import re
import shlex
from unittest import mock

import click
import pytest

import aitai.cli
from aitai import load_setup
from support.guides import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
KEYS = {*load_setup().settings, "budget_usd", "patience", "tasks.models", "tasks.seconds"}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def command_tree():
    """The click group that `aitai` would run, with every plugin's commands."""
    with (
        mock.patch("click.Group.main", autospec=True) as main,
        mock.patch("signal.signal"),
        mock.patch.dict(os.environ),
    ):
        aitai.cli.main()
    return main.call_args.args[0]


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


def test_the_manual_stays_short():
    manual = [page for page in PAGES if page.name != "CONTRIBUTING.md"]
    assert sum(len(page.read_text("utf-8").split()) for page in manual) < 20_000


@every_page
def test_no_page_names_a_commit(page):
    assert not re.findall(r"\b(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{7,40}\b", page.read_text("utf-8"))
