"""What the inner loop asks of any backend's trainer."""

import attrs
import pytest

from aitai import Completion, JobError, JobSpec, Message, Scheduler, SftSpec
from local.driving import Lengths, train

CHATS = [(Message("user", "a" * size),) for size in (1, 2, 3, 4)]
TASKSET = Lengths(CHATS, {0: "x", 2: "y", 3: "z"})
SPEC = JobSpec(
    model="",
    max_steps=4,
    seq_len=9,
    lr=0.4,
    batch_size=4,
    group_size=2,
    max_completion_tokens=1,
    scheduler=Scheduler(type="linear", warmup_steps=2, decay_steps=0),
    sft=SftSpec(max_steps=3, batch_size=2, lr=0.1),
)


class Recorder:
    """A reply is as long as its rollout's place, but in the first group all are alike."""

    def __init__(self):
        self.begun, self.imitated, self.asked, self.reinforced = [], [], [], []

    async def begin(self, stage, examples):
        self.begun.append((stage, [each.task for each in examples]))

    async def imitate(self, batch, lr):
        self.imitated.append(([each.completion for each in batch], lr))
        return len(self.imitated)

    async def sample(self, chats):
        self.asked.append([CHATS.index(chat) for chat in chats.values()])
        sizes = {"prompt_tokens": 1, "tokens": 1, "truncated": False}
        return {n: Completion("x" * max(n, 1), **sizes) for n in chats}

    async def reinforce(self, advantages, lr):
        self.reinforced.append((advantages, lr))


def test_both_stages_go_through_their_tasks_in_epochs_and_on_their_schedules():
    trained = train(trainer := Recorder(), SPEC, TASKSET)
    taught = [text for batch, _ in trainer.imitated for text in batch]
    assert sorted(taught[:3]) == sorted(taught[3:]) == ["x", "y", "z"]
    assert [lr for _, lr in trainer.imitated] == [0.1] * 3
    asked = [task for batch in trainer.asked for task in batch]
    assert asked[::2] == asked[1::2] and sorted(asked[:8:2]) == sorted(asked[8::2]) == [0, 1, 2, 3]
    assert trainer.reinforced == [([0, 0, -0.5, 0.5], lr) for lr in (0, 0.2, 0.4, 0.4)]
    first_taught = [{"x": 0, "y": 2, "z": 3}[text] for text in taught[:3]]
    assert trainer.begun == [(SPEC.sft, first_taught), (SPEC, asked[:8:2])]
    assert (trained.losses, trained.rewards) == ((1, 2, 3), (1.75,) * 4)
    assert trained.prompts == ("a", "aa", "aaa", "aaaa", "x", "y", "z")


def test_the_order_of_the_rl_tasks_follows_from_the_seed_alone():
    def order(spec, seed):
        train(trainer := Recorder(), spec, TASKSET, seed)
        return trainer.asked

    assert order(SPEC, 0) == order(attrs.evolve(SPEC, sft=None), 0) != order(SPEC, 1)


def test_a_time_out_says_how_many_steps_were_taken():
    async def reinforce(advantages, lr):
        if lr:
            raise TimeoutError

    (trainer := Recorder()).reinforce = reinforce
    with pytest.raises(JobError, match="limit of 9 seconds after 4 of 7 steps"):
        train(trainer, SPEC, TASKSET)


def test_a_task_that_the_trainer_has_no_room_for_fails_the_job():
    async def sample(chats):
        return {}

    (trainer := Recorder()).sample = sample
    with pytest.raises(JobError, match=r"job\.toml: The prompt of task \d leaves no room"):
        train(trainer, SPEC, TASKSET)
