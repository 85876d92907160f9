"""A family whose tasks come with a valid job, so that an agent needs only to call `submit`."""

import attrs

import aitai
from support.plugins import Echo


class Ready(Echo):
    def task(self, seed, level):
        task = super().task(seed, level)
        return attrs.evolve(task, files={**task.files, **self.reference_job(task)})


@aitai.hookimpl
def aitai_task_families():
    return [aitai.Plugin("ready", "The job is already written.", lambda _: Ready())]
