"""One episode, kept as a run of one step, so that every command that reads a run can show it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from aitai.job.evidence import write_result
from aitai.run.orchestrator import Orchestrator, Plugins
from aitai.run.schedule import Planned
from aitai.run.setup import load_setup, resumed_setup
from aitai.run.stored_run import open_run
from aitai.store.reader import DATABASE
from aitai.types.events import Episode


class SingleEpisode:
    """The config's agent on the task that its seed picks from its first training family.

    Given the folder of an episode that was stopped, it goes on from the last turn.
    """

    def __init__(
        self, folder: Path, config: Path | None, settings: Sequence[str], plugins: Iterable[object]
    ) -> None:
        self._folder, settings = folder, [*settings, "steps=1", "tasks.held_out=[]"]
        if self._is_begun:
            setup = resumed_setup(folder, config, settings, plugins)
        else:
            setup = load_setup(config, settings, plugins=plugins)
        family, seed = setup.train_families[0], setup.config.seed
        self._plan = Planned(id="0001-00-00", step=1, family=family, task_seed=seed, seed=seed)
        self.orchestrator = Orchestrator(setup, [setup.task(family, seed)], 1)

    @property
    def _is_begun(self) -> bool:
        return (self._folder / DATABASE).exists()

    async def run(self, stand_ins: Plugins | None = None) -> Episode:
        opening = open_run(
            self.orchestrator, self._folder, resume=self._is_begun, stand_ins=stand_ins
        )
        async with opening as run:
            if run.store.checkpoint() is None:
                run.store.finish_step(0, None)
            if not (episode := run.episodes.scored(self._plan.id)):
                with run.price.budget.spending(self._plan.id):
                    draft = await run.draft(self._plan, keep_turns=True)
                    episode = await run.finish(self._plan, draft)
            own = self._folder / "episodes" / self._plan.id
            if (own / "adapter").is_dir():
                write_result(own, episode.job, self.orchestrator.tasks[0])
            if episode.reward and not run.store.steps_done():
                run.store.finish_step(1, None)
            return episode
