"""`rival:reference`."""

import pytest

import aitai
from support import plugins
from support.steered import CHOSEN, Steered

MARK = "# the job of this kind"


class Marked(Steered):
    """Has a kind of task whose reference job is not the family's."""

    @aitai.hookimpl
    def aitai_task_kinds(self):
        def marked(family, seed, level, task):
            files = dict(family.reference_job(task))
            return task, files | {"job.toml": f"{files['job.toml']}{MARK} {seed}\n"}

        return {"marked": marked}

    def evaluate(self, agent, out, **settings):
        chosen = {k: v for k, v in CHOSEN.items() if not (agent and k == "policy.name")}
        given = {"settings": chosen | {"tasks.kinds": ["marked"]} | settings, "out": out}
        return aitai.evaluate_agent(
            agent, families=["echo"], tasks=2, plugins=self.plugins, **given
        )


def test_each_task_is_played_with_its_own_reference_job(tmp_path):
    report = Marked().evaluate("rival:reference", tmp_path)
    assert (report.agent, report.valid_rate.mean) == ("rival:reference", 1)
    assert report.gain.mean == 3 / 12
    for task in report.tasks:
        job = tmp_path / "episodes" / task.episodes[0].id / "job" / "job.toml"
        assert job.read_text().endswith(f"{MARK} {task.task_seed}\n")


def test_no_other_agent_is_given_the_reference_job(tmp_path):
    lab, seen = Marked(), []

    async def look_around(request):
        seen.append(request)
        return plugins.turn(plugins.call("read_file", path="job.toml"))

    lab.policy.sample = look_around
    lab.evaluate(None, tmp_path, **{"episode.max_turns": 2})
    assert len(seen) == 4 and MARK not in repr([seen, vars(lab.policy)])


def test_it_runs_no_experiments(tmp_path):
    with pytest.raises(aitai.ConfigError, match=r"episode\.experiments = 1"):
        Marked().evaluate("rival:reference", tmp_path, **{"episode.experiments": 2})
