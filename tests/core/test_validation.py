"""Validation refuses what is sure to fail, and warns of what will teach nothing."""

import attrs
import pytest
import transformers

import aitai
from aitai.job.spec import read_spec
from support.plugins import Echo, write_job
from support.steered import validate

TASKSET = """\
import numpy, verifiers.v1 as vf
__all__ = ["Rows"]
class Row(vf.TaskData):
    answer: str = "plum"
class One(vf.Task[Row]):
    @vf.reward
    async def paid(self, trace):
        return {reward}
    {more}
class Rows(vf.Taskset[One, vf.TasksetConfig]):
    def load(self):
        return [One(Row(idx=i, prompt=text)) for i, text in enumerate({prompts!r})]
"""
JOB = """\
max_steps = 1
seq_len = {seq_len}
model.name = "{model}"
trainer.model.lora.target_modules = {layers!r}
orchestrator = {{ batch_size = 2, group_size = 2, train.sampling.max_completion_tokens = 1 }}
"""
RIGHT = "float(trace.last_reply == self.data.answer)"
TASK = Echo().task(0, "small")


def files(model, reward=RIGHT, more="", prompts=("A", "B"), seq_len=200, layers=("q_proj",)):
    return {
        "taskset.py": TASKSET.format(reward=reward, more=more, prompts=prompts),
        "job.toml": JOB.format(model=model, seq_len=seq_len, layers=list(layers)),
    }


@pytest.fixture
def check(sandbox, tiny_model):
    def check(model=tiny_model, **parts):
        task = attrs.evolve(TASK, limits=attrs.evolve(TASK.limits, models=(model,)))
        return validate(files(model, **parts), task, sandbox)

    return check


@pytest.mark.parametrize("real", [False, True], ids=["tiny", "SmolLM2"])
def test_a_prompt_is_counted_as_training_counts_it(check, tiny_model, real):
    model, text = TASK.limits.models[0] if real else tiny_model, "Sort: " + "fig, " * 20
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    chat = [{"role": "user", "content": text}]
    whole = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    length = len(tokenizer.encode(whole + TASK.lead_in, add_special_tokens=False))
    [problem] = check(model, prompts=("A", text), seq_len=length)
    assert f"task 1 has {length} tokens" in problem.message and problem.file == "job.toml"
    assert real or check(prompts=("A", text), seq_len=length + 1).spec


def test_layers_that_cannot_be_trained_are_refused_with_those_that_can(check):
    problems = check(layers=["q_proj", "embed_tokens"])
    assert "'embed_tokens' matches no" in str(*problems) and "up_proj, down_proj" in str(*problems)


def test_a_reward_may_be_an_array_of_no_dimension_and_an_exact_match_is_not_called_flat(check):
    assert check(reward=f"numpy.array({RIGHT})").warnings == ()


def test_a_stop_that_would_never_fire_is_refused(check):
    [problem] = check(more="@vf.stop\n    def early(self, request: vf.Request): return True")
    assert problem.line == 9 and "early needs a model server" in problem.message


def test_a_reward_that_ignores_the_reply_gets_a_warning_and_an_icon_is_no_fault(aitai, tmp_path):
    job = write_job(tmp_path / "job", files(TASK.limits.models[0], reward="self.data.idx"))
    (job / "Icon\r").touch()
    result = aitai.json("job", "check", job, "--family", "echo", "--sandbox", "landlock")
    assert result["valid"] and "earned the same reward" in result["warnings"][0]


def spec_problems(line):
    text = f"{line}\n{files(TASK.limits.models[0])['job.toml']}"
    return [each.message for each in read_spec(text.encode(), TASK.limits)]


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("lr", "trainer.optim.lr"),
        ("trainer.optim.learning_rate", "trainer.optim.lr"),
        ("trainer.optim.weight_decai", "trainer.optim.weight_decay"),
        ("trainer.max_steps", "max_steps"),
        ("lora.rank", "trainer.model.lora.rank"),
        ("sampling.max_tokens", "orchestrator.train.sampling.max_completion_tokens"),
        ("wandb.name", None),
        ("ckpt.interval", None),
        ("eval.sampling.temperature", None),
        ("trainer.optim.type", None),
        ("inference.model.max_model_len", None),
    ],
)
def test_a_hint_is_given_only_for_a_key_that_means_the_same(key, meant):
    [message] = spec_problems(f"{key} = 1")
    assert message.endswith(f"Did you mean {meant}?" if meant else "does not offer it.")


def test_a_list_of_problems_that_is_cut_says_so(tmp_path):
    job = files(TASK.limits.models[0])
    job["job.toml"] += "".join(f"key{n} = 1\n" for n in range(15))
    problems = aitai.validate_job(write_job(tmp_path / "job", job), "triage")
    assert len(problems) == 13 and str(problems[-1]).startswith("There are 3 more problems")
