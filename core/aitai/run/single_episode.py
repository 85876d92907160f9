"""One episode, kept as a run of one step, so that every command that reads a run can show it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from aitai.run.episodes import Episodes
from aitai.run.orchestrator import Orchestrator
from aitai.run.schedule import Slot
from aitai.run.setup import load_setup, resumed_setup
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
        family, seed = setup.config.tasks.train[0], setup.config.seed
        self._slot = Slot(id="0001-00-00", step=1, family=family, task_seed=seed, seed=seed)
        self.orchestrator = Orchestrator(setup, [setup.task(family, seed)], 1)

    @property
    def _is_begun(self) -> bool:
        return (self._folder / DATABASE).exists()

    async def run(self) -> Episode:
        async with self.orchestrator.open_run(self._folder, resume=self._is_begun) as store:
            if store.checkpoint() is None:
                store.finish_step(0, None)
            if not ((episode := store.episode(self._slot.id)) and episode.reward):
                episodes = Episodes(self.orchestrator, store)
                with self.orchestrator.budget.spending(self._slot.id):
                    draft = await episodes.draft(self._slot, keep_turns=True)
                    episode = await episodes.finish(self._slot, draft)
            if episode.reward and not store.steps_done():
                store.finish_step(1, None)
            return episode
