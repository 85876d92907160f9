"""No output destroys an input, or anything else that it was not asked to replace."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from aitai.cli.output import open_output
from run.harness import Harness


@pytest.fixture
def run(tmp_path):
    Harness(tmp_path / "run").run({"steps": 1, "tasks.held_out": []})
    return tmp_path / "run"


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def test_no_command_writes_over_a_file_of_any_run(aitai, run, tmp_path):
    shutil.copytree(run, tmp_path / "other")
    (tmp_path / "link").symlink_to(run / "run.sqlite")
    (run / "retro.md").write_text("## Your notes\nMine.")
    before = contents(tmp_path)
    for words in [
        "report run --out run/run.sqlite",
        "report run --out link",
        "report run --csv other/config.toml",
        "report run --out run/retro.md",
        "retro run --out run/checkpoints/../episodes/0001-00-00/transcript.json",
    ]:
        assert "is part of the run" in aitai(*words.split(), code=2).stderr
    assert "Two outputs" in aitai("report", "run", "--out", "x", "--csv", "./x", code=2).stderr
    assert contents(tmp_path) == before


def test_a_link_is_written_through_and_a_pipe_is_written_into(aitai, run, tmp_path):
    (tmp_path / "page").touch(0o600)
    (tmp_path / "link").symlink_to("page")
    os.mkfifo(pipe := tmp_path / "pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_bytes()), daemon=True)
    reader.start()
    aitai("report", "run", "--out", "link", "--csv", "pipe")
    reader.join()
    assert pipe.is_fifo() and b"0001-00-03" in read[0] and (tmp_path / "link").is_symlink()
    page = (tmp_path / "page").stat()
    assert page.st_size > 10_000 and page.st_mode & 0o777 == 0o600


def test_outputs_written_at_once_do_not_collide(tmp_path):
    def save(path, text):
        with open_output(path) as file:
            file.write(text.encode())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: save(tmp_path / "out", str(n % 10) * 100_000), range(200)))
    assert (
        list(tmp_path.iterdir()) == [tmp_path / "out"]
        and len(set((tmp_path / "out").read_text())) == 1
    )
