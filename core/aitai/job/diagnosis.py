"""Says why a trained job gained little, by rules over what its training recorded.

The rules are tried in order, and the first that fits gives the cause. One that explains another's
signs comes before it: a run that diverged ends with flat rewards, and gives one reply to all.
"""

import collections
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

import attrs

from aitai.job.answers import Answers
from aitai.job.recorder import cut_short
from aitai.tasks import public
from aitai.tasks.instance import TaskInstance
from aitai.tasks.overlap import plain
from aitai.types.backend import JobSpec, SampledGroup, Trained
from aitai.types.events import Cause, Diagnosis
from aitai.types.tasks import Item

ENOUGH = 0.2
"""A job worked if it went this share of the way from its baseline to a perfect score."""
NEARLY_ALL, MOST, FEW = 0.9, 0.7, 0.25
FEWEST_PAIRS = 12
HARDLY_MOVED = 2e-3
"""Under AdamW a weight moves by about the learning rate in a step. This is their sum."""
LARGE_LR = 1e-2
"""A few such steps move a LoRA weight by more than its first size."""
QUOTED_CHARACTERS = 60


@attrs.frozen
class Paid:
    """A reply in training."""

    step: int
    prompt: str
    reply: str
    reward: float
    is_right: bool
    likeness: float


@attrs.frozen
class Evidence:
    instance: TaskInstance
    spec: JobSpec
    trained: Trained
    items: Sequence[Item]
    before: Answers
    after: Answers

    @functools.cached_property
    def paid(self) -> list[Paid]:
        """Those whose right answer is known: from a public example, or from the job's own data."""
        examples = [*public.examples(self.instance.plain), *self.instance.task.examples]
        known = {plain(each.prompt): each for each in examples}
        return [each for group in self.trained.groups for each in self._judged(group, known)]

    def _judged(self, group: SampledGroup, known: Mapping[str, Item]) -> Iterator[Paid]:
        # The scorer may need an item's state, so it is not given one that was made here.
        item = known.get(plain(group.prompt))
        answers = [item.answer] if item else [each for each in group.values if each.strip()]
        for reply, reward in zip(group.replies, group.rewards, strict=True) if answers else ():
            is_right = any(plain(reply).startswith(plain(each)) for each in answers)
            like = max(SequenceMatcher(None, reply.strip(), each).ratio() for each in answers)
            yield Paid(group.step, group.prompt, reply, reward, is_right, like)

    @property
    def late_accuracy(self) -> float | None:
        """On the job's own prompts."""
        late = [each.is_right for each in self.paid if each.step > 0.7 * self.spec.max_steps]
        return statistics.fmean(late) if late else None

    @property
    def movement(self) -> float:
        sft, learning = self.spec.sft, sum(each.flat < 1 for each in self.trained.steps)
        return self.spec.lr * learning + (sft.lr * sft.max_steps if sft else 0)


def blind_guess(items: Sequence[Item]) -> float:
    """What picking among the choices, or always giving the commonest answer, would score."""
    chance = statistics.fmean(1 / len(each.choices) if each.choices else 0 for each in items)
    return max(chance, _commonest([each.answer for each in items])[1])


def diagnose(evidence: Evidence) -> Diagnosis:
    pre, post = (statistics.fmean(each.scores) for each in (evidence.before, evidence.after))
    baseline = max(pre, blind_guess(evidence.items))
    if post >= NEARLY_ALL or post - baseline >= ENOUGH * (1 - baseline):
        return Diagnosis()
    for cause, rule in RULES.items():
        if detail := rule(evidence):
            return Diagnosis(cause, detail)
    fix = "try a reward for partial answers or more prompts"
    if not evidence.spec.max_steps:
        fix = "check that each completion is the answer to its prompt"
    return Diagnosis(
        "unknown",
        f"The score is {post:.2f}, and {baseline:.2f} can be had without training. No rule "
        f"explains it. Read the replies, and {fix}.",
    )


def _diverged(evidence: Evidence) -> str | None:
    first, _, last = _thirds(losses := evidence.trained.losses)
    if losses and last > 1.2 * losses[0]:
        return f"The supervised loss rose from {losses[0]:.3g} to {last:.3g}. Lower sft.optim.lr."
    rewards, steps = evidence.trained.rewards, evidence.trained.steps
    paid = [reward for group in evidence.trained.groups for reward in group.rewards]
    if len(rewards) < 3 or not paid:
        return None
    first, middle, last = _thirds(rewards)
    best, lowest = max(first, middle, rewards[0]), min(min(paid), *rewards)
    # A fall from next to nothing is chance, unless the steps were large enough to cause it.
    is_clear = best - last > 0.1 * (max(paid) - lowest) or evidence.spec.lr >= HARDLY_MOVED
    is_stuck = _thirds([each.flat for each in steps] or [0])[2] >= MOST
    if last - lowest < 0.3 * (best - lowest) and is_clear and is_stuck:
        return (
            f"The mean reward fell from {best:.3g} to {last:.3g}, and stayed there. Lower "
            f"trainer.optim.lr from {evidence.spec.lr:g}."
        )
    if evidence.spec.lr >= LARGE_LR and (is_stuck or last < first / 2):
        what = "left every group's replies alike" if is_stuck else "halved the mean reward"
        return f"Steps at a learning rate of {evidence.spec.lr:g} {what}. Lower trainer.optim.lr."
    return None


def _truncated(evidence: Evidence) -> str | None:
    steps, most = evidence.trained.steps, evidence.spec.max_completion_tokens
    if not steps or most >= (needed := evidence.instance.task.reply_tokens):
        return None
    cut = statistics.fmean(each.cut for each in steps)
    if cut >= MOST and not any(each.is_right for each in evidence.paid):
        return (
            f"{cut:.0%} of the replies were cut off at {most} tokens, and none that was kept "
            f"reached the answer. The test reads {needed}: raise max_completion_tokens."
        )
    return None


def _flat_rewards(evidence: Evidence) -> str | None:
    flat = [each.flat for each in evidence.trained.steps]
    # Rewards that become flat only later are the end of some learning, and not its cause.
    if not flat or min(_thirds(flat)) < 0.85 or (evidence.late_accuracy or 0) >= MOST:
        return None
    count, paid = sum(each == 1 for each in flat), statistics.median(evidence.trained.rewards)
    return (
        f"{count} of {len(flat)} steps had equal rewards in every group, mostly {paid:.3g}, so "
        "there was next to no gradient. Reward partial answers, or start with a supervised stage."
    )


def _reward_mismatch(evidence: Evidence) -> str | None:
    return _pays_the_wrong(evidence) or _pays_the_unlike(evidence)


def _pays_the_unlike(evidence: Evidence) -> str | None:
    """As a reward with the wrong sign does, even while no reply is right."""
    pairs = [
        (one.reward > other.reward) == (one.likeness < other.likeness)
        for one, other in itertools.pairwise(evidence.paid)
        if one.prompt == other.prompt
        and one.reward != other.reward
        and one.likeness != other.likeness
    ]
    if len(pairs) < FEWEST_PAIRS or statistics.fmean(pairs) < NEARLY_ALL:
        return None
    return (
        f"In {sum(pairs)} of {len(pairs)} pairs of replies, the one less like the answer was paid "
        "more. Check the reward's sign."
    )


def _pays_the_wrong(evidence: Evidence) -> str | None:
    first, _, last = _thirds(rewards := evidence.trained.rewards)
    if not evidence.paid or last <= min(first, *rewards[:1]) or evidence.movement < HARDLY_MOVED:
        return None
    low, top = (f(each.reward for each in evidence.paid) for f in (min, max))
    best = [each for each in evidence.paid if each.reward >= top - 0.1 * (top - low)]
    wrong = [each for each in best if not each.is_right]
    if last - rewards[0] < 0.15 * (top - low) or len(wrong) <= len(best) / 2:
        return None
    shown = [f"{_quoted(reply)}" for reply in dict.fromkeys(each.reply for each in wrong[::-1])]
    return (
        f"The mean reward rose from {rewards[0]:.3g} to {last:.3g}, but {len(wrong)} of the "
        f"{len(best)} best-paid replies were wrong, such as {', '.join(shown[:3])}. Pay most for "
        "the right answer, and check the answers in the data."
    )


def _collapsed(evidence: Evidence) -> str | None:
    reply, share = _commonest(evidence.after.replies)
    was = evidence.before.replies.count(reply) / len(evidence.items)
    if share >= NEARLY_ALL and (was < NEARLY_ALL or evidence.movement >= HARDLY_MOVED):
        return (
            f"The model replies {_quoted(reply)} to {share:.0%} of the prompts. Lower the "
            "learning rate, balance the answers, or put more prompts in a step."
        )
    return None


def _data_mismatch(evidence: Evidence) -> str | None:
    losses, accuracy = evidence.trained.losses, evidence.late_accuracy or 0
    if accuracy >= MOST:
        mastery = f"is right on {accuracy:.0%} of the job's own prompts"
    elif losses and not evidence.spec.max_steps and (loss := _thirds(losses)[2]) < 0.1:
        mastery = f"has a loss of {loss:.2g} on the job's own examples"
    else:
        return None
    return (
        f"The model {mastery}, and scores {statistics.fmean(evidence.after.scores):.2f} on the "
        "task's. Make the data more varied, and check that it follows the task's form and rule."
    )


def _undertrained(evidence: Evidence) -> str | None:
    fix = "Raise the learning rate, the steps or the number of trained layers."
    pairs = zip(evidence.before.replies, evidence.after.replies, strict=True)
    same = statistics.fmean(old == new for old, new in pairs)
    if same >= MOST or evidence.movement < HARDLY_MOVED:
        return (
            f"The weights hardly moved: by {evidence.movement:.1g} at most, over all steps, and "
            f"{same:.0%} of the replies are as before. {fix}"
        )
    name, curve, sign = "mean reward", evidence.trained.rewards, 1
    if not curve:
        name, curve, sign = "supervised loss", evidence.trained.losses, -1
    first, middle, last = _thirds(curve)
    if sign * (last - middle) > max(0, FEW * sign * (last - first)):
        return f"The {name} went on from {middle:.3g} to {last:.3g} in the last third. {fix}"
    return None


RULES: Mapping[Cause, Callable[[Evidence], str | None]] = {
    "diverged": _diverged,
    "truncated": _truncated,
    "flat-rewards": _flat_rewards,
    "reward-mismatch": _reward_mismatch,
    "collapsed": _collapsed,
    "data-mismatch": _data_mismatch,
    "undertrained": _undertrained,
}


def _thirds(curve: Sequence[float]) -> tuple[float, ...]:
    """The means of its start, its middle and its end."""
    size = math.ceil(len(curve) / 3)
    starts = 0, (len(curve) - size) // 2, len(curve) - size
    return tuple(statistics.fmean(curve[each : each + size] or [0]) for each in starts)


def _commonest(texts: Sequence[str]) -> tuple[str, float]:
    [(text, count)] = collections.Counter(texts).most_common(1)
    return text, count / len(texts)


def _quoted(reply: str) -> str:
    return repr(cut_short(reply.strip(), QUOTED_CHARACTERS))
