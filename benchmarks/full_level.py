"""What a CPU can say about the families of examples/reproduce.toml.

python benchmarks/full_level.py MODEL [FAMILY]... [--items N] [--steps N]

It scores the model on the first items of each family's test. With --steps it also trains the
reference job, cut to that many steps of 32 short replies on the top layers, at a higher rate.
"""

import argparse
import asyncio
import statistics
import tempfile
import tomllib
from pathlib import Path

import attrs

import aitai

CONFIG = tomllib.loads((Path(__file__).parents[1] / "examples/reproduce.toml").read_text())["tasks"]
CUT = {"batch_size": 32, "max_completion_tokens": 32, "lr": 5e-4}
TOP_LAYERS = (r"layers\.(2[4-9]|3\d)\.",)


async def measure(model: str, names: list[str], items: int, steps: int) -> None:
    settings = {f"tasks.{key}": value for key, value in CONFIG.items()}
    setup = aitai.load_setup(None, settings | {"tasks.models": [model], "tasks.seconds": 36000})
    tasks = [setup.task(name, 0, secret="benchmark") for name in names]
    orchestrator = aitai.Orchestrator(setup, tasks, len(tasks), with_agent=False)
    with tempfile.TemporaryDirectory() as scratch:
        async with orchestrator.open(folder := Path(scratch)):
            for task in tasks:
                asked = task.hidden[:items]
                answers = await orchestrator.answer(task, asked, model, None)
                line = f"{task.name:12} base {statistics.fmean(answers.scores):.2f}"
                if steps:
                    job = await orchestrator.validate(task, task.reference_job)
                    spec = attrs.evolve(job.spec, max_steps=steps, target_modules=TOP_LAYERS, **CUT)
                    task.hidden = asked
                    done, _ = await orchestrator.train(
                        task, aitai.Job(job.files, spec), folder / "a"
                    )
                    assert done.job.status == "ok", done.job.error
                    line += f"  trained {done.job.post:.2f}"
                print(line, [reply[:60] for reply in answers.replies[:3]], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("families", nargs="*", default=[*CONFIG["train"], *CONFIG["held_out"]])
    parser.add_argument("--items", type=int, default=40)
    parser.add_argument("--steps", type=int, default=0)
    options = parser.parse_args()
    asyncio.run(measure(options.model, options.families, options.items, options.steps))
