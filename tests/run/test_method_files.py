"""A reward or an algorithm in a Python file."""

import shutil

import pytest

import aitai
from support import guides

REWARD = """
import aitai, prices
class Flat:
    def reward(self, request):
        return aitai.Reward(total=prices.BASE + request.episode.job.gain)
reward = Flat()
"""
ALGORITHM = """
import attrs
@attrs.frozen
class Constant:
    weight: float = 1.0
    def advantages(self, rewards):
        return [self.weight] * len(rewards)
algorithm = Constant
"""


def test_a_run_uses_the_files_and_resumes_with_its_copies(lab, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name, text in {"flat.py": REWARD, "prices.py": "BASE = 7", "same.py": ALGORITHM}.items():
        (home / name).write_text(text)
    monkeypatch.chdir(home)
    lab.run({"steps": 1, "reward.name": "flat.py", "algorithm": "same.py", "algorithm.weight": 3})
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    lab.run({"steps": 2}, resume=True)
    assert all(each.reward.total == 7 + each.job.gain for each in lab.episodes.values())
    assert [[weight for _, weight in each] for each in lab.policy.updates] == [[3] * 4] * 2


def test_the_reward_of_the_guide_loads(tmp_path):
    [source] = guides.blocks("docs/runs.md", "python", "Try your own reward or algorithm")
    (tmp_path / "gain.py").write_text(source)
    reward = aitai.load_setup(None, {"reward.name": tmp_path / "gain.py"}).create("reward")
    assert reward.range == (-1, 1)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (None, "There is no file"),
        ("def reward(request): ...", r"must end with `reward = YourReward\(\)`"),
        (REWARD.replace(", prices", "").replace("Flat()", "Flat"), "must end with"),
        ("\n1 / 0", r"mine\.py:2: ZeroDivisionError"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, source, said):
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(aitai.ConfigError, match=said):
        aitai.load_setup(None, {"reward.name": tmp_path / "mine.py"})
