"""A program written against a release keeps working."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_all_that_a_release_offered_is_still_offered():
    done = subprocess.run([sys.executable, HERE / "surface.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    now, releases = set(done.stdout.splitlines()), sorted(HERE.glob("*.txt"))
    assert releases
    for release in releases:
        then = set(release.read_text().splitlines())
        assert sorted(each for each in then - now if " requires " not in each) == []
        required = [each.split(" requires ") for each in now - then if " requires " in each]
        assert [each for each in required if {each[0], f"{each[0]} is plain"} & then] == []
