import pytest

from report.story import play


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    return play(tmp_path_factory.mktemp("story") / "run")
