import asyncio
import collections
import json
import re

import pytest
from safetensors.numpy import load_file

import aitai
from aitai.job.spec import read_spec
from aitai_agent import warm_start_agent
from support import guides
from support.cli import sets
from support.plugins import ScriptedPolicy, turn

CONFIG = guides.ROOT / "examples/warm-start.toml"


def test_a_warm_start_lowers_the_loss_and_a_run_trains_only_its_top_layers(aitai, tiny_model):
    tiny = {"policy.model": tiny_model, "tasks.models": [tiny_model], "sandbox.name": "landlock"}
    settings = tiny | {"steps": 5, "policy.lr": 0.08, "tasks.train": ["arithmetic"]}
    losses = aitai.json("warm-start", CONFIG, "--out", "start", *sets(settings))["losses"]
    assert len(losses) == 5 and losses[-1] < 0.9 * losses[0]

    start = aitai.cwd / "start"
    settings = tiny | {"policy.adapter": str(start), "policy.layers": 1, "policy.max_tokens": 20}
    policy = load(settings).create("policy")
    before = load_file(start / "adapter_model.safetensors")
    after = load_file(asyncio.run(updated(policy, aitai.cwd)) / "adapter_model.safetensors")
    changed = {name.split(".")[4] for name in before if (before[name] != after[name]).any()}
    assert changed == {"1"} and before.keys() == after.keys()
    assert load(settings | {"policy.adapter": str(aitai.cwd)}).settings["policy.mode"] == "free"


def load(settings):
    return aitai.load_setup(None, settings)


async def updated(policy, folder):
    context = aitai.Context(run="", folder=folder, seed=0, models=(), sandbox=None, ledger=None)
    await policy.open(context)
    await policy.update([aitai.Trajectory("", (turn(),), 1.0)])
    await policy.save(folder)
    return folder


class Student(ScriptedPolicy):
    """Keeps what it is taught."""

    def __init__(self):
        super().__init__()
        self.requests, self.demonstrations = {}, []

    async def as_turn(self, request, message):
        """A token is a character."""
        tokens = tuple(map(ord, "".join(each.arguments for each in message.tool_calls)))
        made = aitai.Turn(message, (len(self.requests),), tokens, ())
        self.requests[made.prompt_tokens] = request
        return made

    async def imitate(self, turns, rate):
        for each in turns:
            taught = "".join(map(chr, each.tokens))
            self.demonstrations.append((self.requests[each.prompt_tokens], each.message, taught))
        return 0.0

    @aitai.hookimpl
    def aitai_policy_trainers(self):
        return [aitai.Plugin("student", "", lambda _: self)]


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    student, folder = Student(), tmp_path_factory.mktemp("demonstrations")
    config = folder / "config.toml"
    config.write_text(CONFIG.read_text().partition("[policy]")[0])
    chosen = {"policy.name": "student", "sandbox.name": "landlock", "steps": 16}
    asyncio.run(
        warm_start_agent(aitai.load_setup(config, chosen, plugins=[student]), folder / "out")
    )
    return student.demonstrations


def written(message):
    calls = [json.loads(each.arguments) for each in message.tool_calls[:-1]]
    return {each["path"]: each["content"] for each in calls}


def test_every_demonstration_keeps_to_its_own_tasks_limits_and_names(demonstrations):
    for request, message, _ in demonstrations:
        files = {}
        for each in (*request.messages, message):
            files |= written(each)
        assert isinstance(read_spec(files["job.toml"].encode(), request.task.limits), aitai.JobSpec)
        task = request.task
        assert repr(next(iter(task.files), None) or task.rule.form) in files["taskset.py"]
    assert len({request.task.limits for request, *_ in demonstrations}) > 8


def test_some_demonstrations_fix_what_the_real_validator_refused(demonstrations):
    fixes = [request for request, *_ in demonstrations if request.earlier]
    assert 8 <= len(fixes) <= 16
    assert all("The job is not valid" in each.messages[-1].content for each in fixes)


def test_the_last_demonstrations_have_the_whole_prompt(demonstrations):
    assert not demonstrations[0][0].tools and demonstrations[-1][0].tools
    assert demonstrations[-1][0].messages[0].role == "system"


def test_no_demonstration_has_a_held_out_family_or_a_reference_job(demonstrations):
    text = repr(demonstrations)
    assert not any(
        word in text for word in ("Route this", "we want back", "ExampleTaskset", "Demonstrations")
    )


def test_many_demonstrations_teach_only_the_data_code(demonstrations):
    drills = [taught for *_, taught in demonstrations if not taught.endswith("{}")]
    assert len(drills) > 0.4 * len(demonstrations)
    assert all(re.search(r"\\npairs = \[.*\]\\n$", each) for each in drills)
    assert 0.6 < sum("def row():" in each for each in drills) / len(drills) < 0.9


@pytest.mark.parametrize(
    ("pattern", "options"), [(r"optim.lr = (.+?)\\n", 6), (r"return \((.+?)\) \+ 0.3", 6)]
)
def test_the_demonstrations_favour_no_learning_rate_and_no_reward(demonstrations, pattern, options):
    jobs = [taught for request, _, taught in demonstrations if not request.earlier]
    counts = collections.Counter(re.findall(pattern, "".join(jobs)))
    assert len(counts) == options and max(counts.values()) - min(counts.values()) <= 1


class Stopping(Student):
    """Its weights are the number of steps that it has taken."""

    def __init__(self, stop_at=None):
        super().__init__()
        self.steps, self.stop_at = 0, stop_at

    async def imitate(self, turns, rate):
        if self.steps == self.stop_at:
            raise RuntimeError("stopped")
        self.steps += 1
        return sum(sum(each.tokens) for each in turns) * rate + self.steps

    async def save(self, folder):
        (folder / "steps").write_text(str(self.steps))

    async def load(self, folder):
        self.steps = int((folder / "steps").read_text())


def test_a_stopped_warm_start_goes_on_to_the_same_end(tmp_path, monkeypatch):
    monkeypatch.setattr("aitai_agent.warm_start.SAVE_EVERY", 2)
    monkeypatch.setattr("aitai_agent.demonstrations.FIXES", 0)

    def teach(student, out):
        chosen = {"policy.name": "student", "sandbox.name": "landlock", "steps": 4}
        setup = aitai.load_setup(None, chosen | {"tasks.train": ["rules"]}, plugins=[student])
        return asyncio.run(warm_start_agent(setup, tmp_path / out))

    with pytest.raises(RuntimeError, match="stopped"):
        teach(Stopping(stop_at=3), "out")
    assert teach(Stopping(stop_at=0), "out") == teach(Stopping(), "whole")
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["steps"]


def test_a_warm_start_leaves_the_configs_backend_shut(tmp_path):
    class Rented:
        async def open(self, context):
            pytest.fail("The backend was opened.")

        @aitai.hookimpl
        def aitai_gpu_backends(self):
            return [aitai.Plugin("rented", "", lambda _: self)]

    chosen = {"policy.name": "student", "backend.name": "rented", "sandbox.name": "landlock"}
    setup = aitai.load_setup(None, chosen | {"steps": 1}, plugins=[student := Student(), Rented()])
    asyncio.run(warm_start_agent(setup, tmp_path / "out"))
    assert student.demonstrations


def test_a_policy_that_cannot_imitate_is_refused(aitai):
    (aitai.cwd / "config.toml").write_text('policy.name = "scripted"')
    assert (
        "cannot learn from examples"
        in aitai("warm-start", "config.toml", "--out", "o", code=2).stderr
    )
