"""A task that is given in words, with a few examples, as a family."""

import traceback
from collections.abc import Callable, Mapping, Sequence

import attrs

from aitai import ConfigError, Item, Level, Task
from aitai_table.reading.read import Row
from aitai_table.task import TableFamily, folded_lines

Check = Callable[[str, str, str], float]
"""From the prompt, the reply and the target, a score."""

SHOWN_EXAMPLES = 20
BRIEF = """\
Teach a model to do this task:
{description}

A test prompt is one input alone, without that description. {right} Write varied data of your own, \
since the test has other inputs than any examples. A test input that stands in one of your prompts \
cannot gain."""


@attrs.frozen(kw_only=True)
class DescribedFamily(TableFamily):
    description: str
    check: Check | None = None
    is_few: bool = False
    """Every example counts, so the built-in training ends by starting again on all of them."""
    is_estimate: bool = False
    """There is no test, and the validation rows stand in for it."""

    def task(self, seed: int, level: Level) -> Task:
        task = super().task(seed, level)
        right = "The reply must be the answer alone."
        right += " The user's own function scores it." if self.check else " Case does not count."
        brief = BRIEF.format(description=self.description, right=right)
        return attrs.evolve(task, brief=brief, files=task.files if self.split.train else {})

    def score(self, item: Item, reply: str) -> float:
        said = self.wording.read(reply)
        if not self.check:
            return float(folded_lines(said) == folded_lines(item.answer))
        try:
            return self.check(item.prompt, said, item.answer)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]
            raise ConfigError(
                f"{frame.filename}:{frame.lineno}: score() raised {type(error).__name__}: {error}. "
                f"The reply was {said[:200]!r}. Give every reply a score from 0 to 1."
            ) from error

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return super().reference_job(task) if self.split.train else {}

    def prompted(self, rows: Sequence[Row], examples: Sequence[Row] = ()) -> list[Item]:
        """The rows as one would put them to a model that has not been trained."""
        lead_in = self.wording.lead_in
        shown = [f"Input: {e.input}\n{lead_in} {e.target}" for e in examples[:SHOWN_EXAMPLES]]
        start = "\n\n".join([self.description, *shown, "Input: "])
        return [Item(start + row.input, row.target) for row in rows]
