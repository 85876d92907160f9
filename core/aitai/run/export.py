"""Ships an agent: picks a checkpoint, and writes it as a PEFT adapter with a model card."""

import contextlib
import functools
import json
import math
import os
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import tomli_w

from aitai.errors import AitaiError, ConfigError, redact
from aitai.hookspecs import WriteModel
from aitai.registry import installed
from aitai.run.evaluation import Evaluation, EvaluationReport
from aitai.run.results.status import Run
from aitai.run.setup import load_setup
from aitai.seeds import derive_seed
from aitai.types.events import Episode
from aitai.types.policy import Exporter

CANDIDATES = 3
INHERITED = ("policy", "backend", "sandbox", "tasks", "episode", "reward")


class Export:
    """A run's agent. The policy that trained it writes the adapter."""

    def __init__(self, run: Run, policy: Exporter) -> None:
        self._run, self._policy = run, policy
        self._config, self._folders = run.config, run.checkpoints
        self.reports: dict[int, EvaluationReport] = {}

    def require(self, step: int) -> None:
        if step not in self._folders:
            kept = ", ".join(map(str, self._folders)) or "none"
            raise ConfigError(f"The run has no checkpoint of step {step}. It has: {kept}.")

    def candidates(self) -> list[int]:
        """The latest checkpoint, and those whose own training episodes did best."""
        if not (trained := [step for step in self._folders if step]):
            raise ConfigError("The run has made no update. Resume it, or export --step 0.")
        rewards = {each.step: each.reward or 0 for each in self._run.steps}
        lag, latest = self._config["max_off_policy_steps"] + 1, trained.pop()
        trained.sort(key=lambda step: rewards.get(step + lag, 0), reverse=True)
        return [latest, *trained[: CANDIDATES - 1]]

    async def pick(
        self, tasks: int, settings: Sequence[str], show: Callable[[int, Episode], None]
    ) -> int:
        """The candidate with the best reward on the same fresh tasks of the training families."""
        if len(steps := self.candidates()) == 1:
            return steps[0]
        # Not the tasks of `aitai eval`, which would then flatter the pick.
        settings = [f"seed={derive_seed(self._config['seed'], 'pick')}", *settings]
        families, evaluations = list(dict.fromkeys(self._config["tasks.train"])), {}
        for step in steps:
            setup = load_setup(None, settings, agent=self._folders[step], inherit=INHERITED)
            evaluations[step] = Evaluation(setup, families, math.ceil(tasks / len(families)))
        most = sum(each.orchestrator.price.most_usd for each in evaluations.values())
        if most > setup.settings.get("budget_usd", 0):
            raise ConfigError(
                f"Trying the checkpoints of steps {steps} may cost ${most:,.2f}. Allow that with "
                f"--set budget_usd={most + 0.005:.2f}, or name a checkpoint with --step."
            )
        for step, each in evaluations.items():
            with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
                self.reports[step] = await each.run(Path(scratch), functools.partial(show, step))
        return best(self.reports)

    async def write(self, step: int, out: Path, *, merged: bool = False) -> None:
        with atomic_folder(out) as folder:
            await self._policy.export(self._folders[step], folder)
            config = redact(tomli_w.dumps(self._run.config_table))
            (folder / "config.toml").write_text(config, "utf-8")
            card = self._card(step, folder, config, merged)
            if merged:
                (adapter := folder.with_name("adapter")).mkdir()
                for path in list(folder.glob("adapter_*")):
                    path.rename(adapter / path.name)
                model_writer(adapter)(folder)
            (folder / "README.md").write_text(card, "utf-8")

    def _card(self, step: int, folder: Path, config: str, merged: bool) -> str:
        """What the trainer wrote into `README.md` becomes part of the card."""
        run, notes = self._run, folder / "README.md"
        base = json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        rows = [
            f"| held out at step {each.step} | {each.episodes - each.infra_failed} "
            f"| {each.reward:.3f} | {each.valid_rate:.0%} | {each.gain:+.3f} |"
            for each in run.held_out
            if each.reward is not None
        ]
        rows += [
            f"| fresh training tasks at step {number} | {each.reward.n} | {each.reward:.3f} "
            f"| {each.valid_rate:.0%} | {each.gain:+.3f} |"
            for number, each in sorted(self.reports.items())
        ]
        return CARD.format(
            base=base_model_line(base),
            **(MERGED if merged else ADAPTER),
            step=step,
            steps=len(run.steps),
            mode=f", in {run.mode} mode" if run.mode else "",
            train=", ".join(dict.fromkeys(run.config["tasks.train"])),
            held_out=", ".join(run.config["tasks.held_out"]) or "none",
            rows="\n".join(rows),
            picked=PICKED if self.reports else "",
            notes="\n" + notes.read_text("utf-8") if notes.exists() else "",
            usd=run.spent_usd,
            episodes=len(run.episodes),
            version=run.packages["aitai"],
            config=textwrap.indent(config, "    "),
        )


def model_writer(folder: Path) -> WriteModel:
    """From the plugin that takes the model or the adapter in `folder`."""
    if writer := installed().model_writer(folder):
        return writer
    if (folder / "adapter_config.json").is_file():
        cause = "No installed plugin merges an adapter. Leave out --merged, or install one."
    else:
        cause = (
            f"{folder} is not a run, and no installed plugin takes it for a model. Give a run's "
            "folder, or a model's with the plugin that trained it installed."
        )
    raise ConfigError(" ".join([cause, *installed().faults]))


def base_model_line(base: str) -> str:
    """For a card's metadata. The Hub takes only the name of one of its own models there."""
    is_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", base) and not Path(base).is_dir()
    return f"base_model: {json.dumps(base)}\n" if is_name else ""


@contextlib.contextmanager
def atomic_folder(out: Path) -> Iterator[Path]:
    """A folder whose files move to `out` once all of them are written."""
    # A folder that exists may be a disk of its own, and a file cannot be renamed onto another.
    (beside := out if out.is_dir() else out.parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".aitai-", dir=beside) as scratch:
        (folder := Path(scratch, "export")).mkdir()
        try:
            yield folder
        except Exception as error:
            # safetensors and tokenizers give the system's error only as text.
            if found := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1])), str(out)) from error
            raise
        out.mkdir(exist_ok=True)
        for path in folder.iterdir():
            path.rename(out / path.name)


def best(reports: Mapping[int, EvaluationReport]) -> int:
    """Judged on the tasks that were scored for all. A tie goes to the later step."""
    rewards = {step: [task.reward for task in each.tasks] for step, each in reports.items()}
    common = [i for i, row in enumerate(zip(*rewards.values(), strict=True)) if None not in row]
    return max(rewards, key=lambda step: (sum(rewards[step][i] or 0 for i in common), step))


def push(folder: Path, repository: str, *, public: bool) -> str:
    import huggingface_hub as hub

    try:
        url = hub.create_repo(repository, private=not public, exist_ok=True)
        # The Hub ignores `private` for a repository that exists.
        if not (public or hub.model_info(url.repo_id).private):
            raise ConfigError(
                f"{repository} exists and is public, so nothing was uploaded. The export is whole: "
                f"to publish it, run `hf upload {repository} {folder}`. Or name another repository."
            )
        hub.upload_folder(repo_id=url.repo_id, folder_path=folder, commit_message="Add the model")
    except ConfigError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise AitaiError(
            f"Could not upload to {repository} ({cause}). Check the name, and that HF_TOKEN may "
            f"write. The export is whole, so then run: hf upload {repository} {folder}"
        ) from error
    return str(url)


PICKED = "\nThe fresh tasks picked this checkpoint, so its score on them is a little high.\n"
ADAPTER = {"library": "peft", "form": "A LoRA adapter", "loader": "AutoPeftModelForCausalLM"}
MERGED = {"library": "transformers", "form": "A whole model", "loader": "AutoModelForCausalLM"}
CARD = """\
---
{base}library_name: {library}
tags: [aitai, lora, reinforcement-learning]
---

# An agent that writes RL training jobs

{form}, trained with aitai{mode}: the checkpoint of step {step} of {steps}.
It was trained on {train}. Held out: {held_out}.

## Scores

The gain is the hidden score of the small model after the agent's job, minus its score before.

| | episodes | reward | valid | gain |
|---|---|---|---|---|
{rows}
{picked}
## Cost

${usd:,.2f} for the run's {episodes} episodes.

## Use

```python
import {library}

model = {library}.{loader}.from_pretrained(FOLDER)
```
{notes}
## Reproduce

With aitai {version}, run `aitai run config.toml`. Hidden items depend on a private key, so scores
will differ a little. The config:

{config}"""
