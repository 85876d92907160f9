"""A run with something to show: the agent improves, some jobs fail, and all text is hostile."""

import random
import re

import aitai
from run.harness import Harness
from support import plugins
from support.plugins import step_of

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b>"
FORMULA = f"=1+1 ``` {MARKUP}\n## Your notes\n"


class Improving(plugins.ScriptedPolicy):
    steps = 1

    async def sample(self, request):
        rng, progress = random.Random(request.seed), step_of(request.episode) / self.steps
        if rng.random() > 0.3 + progress:
            return plugins.turn(plugins.call("submit"), text=MARKUP)
        files = dict(plugins.Echo().reference_job(request.task))
        steps = f"max_steps = {rng.randint(1, 3) + int(9 * progress)}"
        files["job.toml"] = re.sub(r"max_steps = \d+", steps, files["job.toml"])
        if rng.random() > progress:
            files["taskset.py"] = re.sub(r"float\(words.*", f"len({MARKUP!r})", files["taskset.py"])
        writes = [plugins.call("write_file", path=p, content=text) for p, text in files.items()]
        return plugins.turn(*writes, plugins.call("submit"), text=MARKUP)


def play(folder, steps=12, **settings):
    def crash(request):
        if random.Random(request.episode).random() < 0.1 and "held" not in request.episode:
            raise aitai.JobError(FORMULA)

    lab = Harness(folder)
    lab.policy = Improving()
    lab.policy.steps = steps
    lab.before(lab.backend, "train", crash)
    sizes = {"steps": steps, "tasks_per_step": 2, "evaluation.tasks": 6, "evaluation.every": 4}
    lab.run(sizes | settings)
    return folder
