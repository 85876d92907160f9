"""A scripted agent for research episodes."""

import re

from run.harness import Harness
from support import plugins
from support.plugins import Echo, call, turn

RESEARCH = {"steps": 1, "group_size": 2, "tasks.held_out": [], "episode.experiments": 3}
FIRST = "0001-00-00"


def experiment(steps):
    files = dict(Echo().reference_job(Echo().task(0, "small")))
    files["job.toml"] = re.sub(r"max_steps = \d+", f"max_steps = {steps}", files["job.toml"])
    writes = [call("write_file", path=name, content=text) for name, text in files.items()]
    return turn(*writes, call("run_experiment"))


def submit(number):
    return turn(call("read_result", experiment=number), call("submit", experiment=number))


class Researcher(plugins.ScriptedPolicy):
    def __init__(self, *turns):
        super().__init__()
        self.turns, self.requests = turns, []

    async def sample(self, request):
        self.requests.append(request)
        return self.turns[len(request.earlier)]


def make_lab(folder, *turns):
    lab = Harness(folder)
    lab.policy, lab.trained = Researcher(*turns), []
    lab.before(lab.backend, "train", lambda r: r.episode == FIRST and lab.trained.append(r))
    return lab
