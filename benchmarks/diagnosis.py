"""Plants each cause in jobs for several families, and counts how often the diagnosis names it.

    python benchmarks/diagnosis.py OUT [--seed N] [--healthy N]

Each planted job is a healthy one with a single change. What is in OUT is not trained again.
"""

import argparse
import collections
import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path

import results

import aitai
from aitai.blocking import together
from aitai_agent import data, recipes
from aitai_agent.baseline import FIXED

CLOSE = "difflib.SequenceMatcher(None, said, answer).ratio()"
RL = {**FIXED, "method": "RL", "lr": "3e-4", "replies": 32, "group": 8, "reward": CLOSE}
SUPERVISED = {**FIXED, "method": "supervised", "lr": "1e-3", "steps": 20}
HEALTHY = {
    "rules": {**RL, "steps": 20, "lr": "5e-4", "replies": 64, "group": 16},
    "tool-choice": RL,
    "normalising": {**RL, "steps": 15, "lr": "1e-3"},
    "extraction": SUPERVISED,
}
SHORT = {"steps": 10}
"""A fault that shows at once needs no long job."""
PLANTED: Mapping[str, tuple[recipes.Recipe, str]] = {
    "flat-rewards": ({**RL, **SHORT, "reward": "said == answer + '!?'", "shaping": "0"}, ""),
    "reward-mismatch": ({**RL, **SHORT, "lr": "1e-3", "reward": "len(said)", "shaping": "0"}, ""),
    "collapsed": ({**SUPERVISED, **SHORT}, "pairs = [(p, pairs[0][1]) for p, _ in pairs]\n"),
    "diverged": ({**RL, **SHORT, "lr": "0.1"}, ""),
    "undertrained": ({**RL, **SHORT, "lr": "3e-6"}, ""),
    "truncated": ({**RL, **SHORT}, ""),
    # The model learns to repeat the last word of a prompt that has nothing of the task's.
    "data-mismatch": (
        SUPERVISED,
        f"pairs = [(f'Say {{a}}, not {{b}}', a) for a in {data.NOUNS.split()} for b in 'xyz']\n",
    ),
}


def job(given: aitai.TaskInstance, cause: str | None) -> dict[str, str]:
    recipe, change = PLANTED[cause] if cause else (HEALTHY[given.name], "")
    task, generator = given.task, getattr(given.family, "generator", None)
    start = data.generated(generator(task)) if generator else recipes.data_code(recipe, task)
    files = recipes.job(recipe, task, start + change)
    if cause == "truncated":
        right = f"max_completion_tokens = {task.reply_tokens}"
        files["job.toml"] = files["job.toml"].replace(right, "max_completion_tokens = 1")
    return files


async def main(options: argparse.Namespace) -> None:
    setup = aitai.load_setup()
    cases = [
        (setup.task(name, aitai.derive_seed(options.seed, name, number)), cause)
        for name in HEALTHY
        for number, cause in [
            *((0, each) for each in PLANTED),
            *enumerate([None] * options.healthy),
        ]
    ]
    # A reply of one token cannot be cut any shorter.
    cases = [each for each in cases if each[1] != "truncated" or each[0].task.reply_tokens > 1]
    trainer = aitai.Orchestrator(setup, [cases[0][0]], len(cases), with_agent=False)

    async def measure(given: aitai.TaskInstance, cause: str | None, folder: Path) -> results.Row:
        checked = await trainer.validate(given, job(given, cause))
        assert isinstance(checked, aitai.Job), checked
        result = (await trainer.train(given, checked, folder))[0].job
        found = {"found": result.diagnosis.cause, "pre": result.pre, "post": result.post}
        return {"family": given.name, "planted": cause, "status": result.status, **found}

    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        async with trainer.open(Path(scratch)):
            await together(
                results.once(
                    options.out / f"{given.name}-{given.seed}-{cause}",
                    functools.partial(measure, given, cause),
                )
                for given, cause in cases
            )
    rows = results.read(options.out)
    for label, is_planted in ("planted", True), ("healthy", False):
        some = [each for each in rows if bool(each["planted"]) == is_planted]
        missed = [(e["planted"], e["found"]) for e in some if e["planted"] != e["found"]]
        print(f"{label}: {len(some) - len(missed)} of {len(some)}", collections.Counter(missed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="picks the tasks")
    parser.add_argument("--healthy", type=int, default=7, help="jobs for each family")
    aitai.block_on(main(parser.parse_args()))
