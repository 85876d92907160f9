"""The `tinker` trainer, through the unmodified SDK and cookbook."""

import asyncio
import contextlib
import datetime
import json
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import attrs
import peft
import pytest
import structlog
import torch
from tinker import ModelInput
from tinker.lib import credentials
from tinker_cookbook.completers import TokensWithLogprobs
from tinker_cookbook.rl import types as rl
from tinker_cookbook.rl.data_processing import assemble_training_data, compute_advantages

import aitai_tinker
from aitai import (
    AitaiError,
    ConfigError,
    Context,
    InfraError,
    Message,
    Paid,
    Tool,
    ToolCall,
    Trajectory,
    TurnRequest,
    Workload,
    advantages,
    create_plugin,
)
from aitai.testing import check_policy_trainer
from tinkering.agent import PRICES, bill, table, thought, xml
from tinkering.server import JWT, KEY, Refusal

pytestmark = pytest.mark.anyio

WORKLOAD = Workload(
    level="full",
    models=("m",),
    steps=1,
    episodes=10,
    in_flight=2,
    max_turns=3,
    max_tokens=500,
    job_seconds=1,
)


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return Tool(name, "A tool.", {"type": "object", "properties": properties})


TOOLS = (
    tool("read_file", path="string", offset="integer"),
    tool("write_file", path="string", content="string"),
    tool("edit_file", path="string", old="string", new="string"),
)


def calls_of(turn):
    return [(call.name, json.loads(call.arguments)) for call in turn.message.tool_calls]


class Ledger(list):
    def charge(self, item, quantity, usd, episode=None):
        self.append((item, quantity, usd, episode))


def create(tinker, **options):
    return create_plugin("policy_trainer", "tinker", **table(tinker, **options))


@contextlib.asynccontextmanager
async def opened(tinker, ledger=None, **options):
    policy = create(tinker, **{"lr": 0.01, **options})
    ledger = Ledger() if ledger is None else ledger
    try:
        await policy.open(
            Context(run="run1", folder=None, seed=2**40, models=(), sandbox=None, ledger=ledger)
        )
        yield policy
    finally:
        await policy.close()


def request(seed=0, max_tokens=4, **more):
    fields = {"messages": (Message("user", "Go."),), "tools": (), "earlier": ()} | more
    return TurnRequest(episode="e1", task=None, max_tokens=max_tokens, seed=2**50 + seed, **fields)


async def converse(tinker, policy, replies):
    """The agent says each of `replies` in turn, and each of its calls is answered."""
    messages, turns = [Message("system", "Be good."), Message("user", "Write a job.")], []
    tinker.author = lambda prompt, seed: replies[len(turns)]
    for _ in replies:
        more = {"messages": (*messages,), "tools": TOOLS, "earlier": (*turns,)}
        turns.append(turn := await policy.sample(request(max_tokens=9000, **more)))
        messages += [turn.message, *(Message("tool", "Done.") for _ in turn.message.tool_calls)]
    return turns


async def batch(policy):
    turns = [await policy.sample(request(seed)) for seed in range(2)]
    return [Trajectory("e1", (turn,), sign) for turn, sign in zip(turns, (1, -1), strict=True)]


async def save(tinker, policy, folder):
    folder.mkdir()
    await policy.save(folder)
    return tinker.saved[json.loads((folder / "tinker.json").read_text())["state"]]


async def test_a_rewarded_behaviour_becomes_more_likely(tinker):
    """The reward is for the token that the untrained model likes second best."""
    async with opened(tinker, lr=0.003) as policy:
        prompt = (await policy.sample(request())).prompt_tokens
        [lora] = tinker.models.values()
        before = lora.forward(prompt).logits[0, -1].softmax(-1)
        wanted = int(before.argsort()[-2])
        for step in range(5):
            asked = [request(100 * step + n, max_tokens=1) for n in range(16)]
            turns = await asyncio.gather(*map(policy.sample, asked))
            scores = advantages([float(turn.tokens == (wanted,)) for turn in turns])
            update = await policy.update([*map(Trajectory, "e" * 16, zip(turns), scores)])
            assert (update.tokens, update.applied) == (16, True)
            assert update.importance_ratio == pytest.approx(1, abs=1e-4) and update.drift < 1e-4
    after = lora.forward(prompt).logits[0, -1].softmax(-1)
    assert before[wanted] < 1 / 3 and after[wanted] > 2 / 3


def test_the_trainer_keeps_the_contract(tinker):
    tinker.author = lambda prompt, seed: thought(xml("read_file", path=seed))
    check_policy_trainer(lambda: create(tinker, lr=0.01), model="tests/base", max_drift=1e-4)


CODE = "def f():\n    return '</think> 1e-4'\n"
WRITE = ToolCall("write_file", json.dumps({"path": "a.py", "content": CODE}), "call_0")
DEMONSTRATION = Message("assistant", "", (WRITE, ToolCall("submit", "{}", "call_1")))


@pytest.mark.parametrize(
    "renderer", ["qwen3_5", "qwen3_5_preserve_thinking", "qwen3_5_disable_thinking", "qwen3"]
)
async def test_a_demonstration_is_what_the_agent_would_sample_and_its_thinking_is_not_taught(
    tinker, renderer
):
    asked, decode = request(max_tokens=999, tools=TOOLS), tinker.base.tokenizer.decode
    async with opened(tinker, renderer=renderer) as policy:
        first = await policy.as_turn(asked, DEMONSTRATION)
        messages = (
            *asked.messages,
            DEMONSTRATION,
            Message("tool", "Wrote."),
            Message("tool", "No."),
        )
        asked = attrs.evolve(asked, messages=messages, earlier=(first,))
        second = await policy.as_turn(asked, DEMONSTRATION)
        tinker.author = lambda prompt, seed: second.tokens[:-1]
        sampled = await policy.sample(asked)
        await policy.imitate([second], 1)
    assert (sampled.prompt_tokens, sampled.tokens) == (second.prompt_tokens, second.tokens)
    assert calls_of(sampled) == calls_of(second)
    [[taught]] = tinker.batches
    assert decode(taught).lstrip().startswith("<tool_call>") and taught[-1] == second.tokens[-1]


async def test_imitating_follows_the_mean_cross_entropy_at_the_given_rate_and_is_paid_for(tinker):
    ledger, short = Ledger(), attrs.evolve(DEMONSTRATION, tool_calls=DEMONSTRATION.tool_calls[1:])
    async with opened(tinker, ledger, renderer="qwen3_instruct") as policy:
        turns = [await policy.as_turn(request(), each) for each in (DEMONSTRATION, short)]
        first = await policy.imitate(turns, 0)
        [lora] = tinker.models.values()
        logprobs = [lora.logprobs([*t.prompt_tokens, *t.tokens[:-1]], t.tokens) for t in turns]
        losses = [await policy.imitate(turns, 1) for _ in range(8)]
    assert first == losses[0] == pytest.approx(-torch.cat(logprobs).mean().item(), rel=1e-4)
    assert losses[-1] < 0.8 * first
    assert sum(usd for _, _, usd, _ in ledger) == pytest.approx(bill(tinker))


async def test_a_demonstration_that_does_not_fit_or_diverges_is_refused(tinker):
    async with opened(tinker, context_tokens=40) as policy:
        with pytest.raises(ConfigError, match=r"Raise policy\.context_tokens"):
            await policy.as_turn(request(), DEMONSTRATION)
    async with opened(tinker, lr=1e30) as policy:
        turns = [await policy.as_turn(request(), DEMONSTRATION)]
        with pytest.raises(AitaiError, match=r"not finite\. Lower policy\.lr"):
            for _ in range(5):
                await policy.imitate(turns, 1)


async def test_stale_episodes_have_ratios_away_from_one(tinker):
    async with opened(tinker) as policy:
        stale = await batch(policy)
        assert (await policy.update(stale)).drift < 1e-4
        assert (await policy.update(stale)).drift > 0.01


@pytest.mark.parametrize(("renderer", "rows"), [("qwen3_5", 3), ("qwen3_5_preserve_thinking", 1)])
async def test_the_very_tokens_sampled_are_trained_and_charged(tinker, renderer, rows):
    tokenizer, ledger = tinker.base.tokenizer, Ledger()
    # No tokenizer would split this so, and the template would tidy its white space.
    odd = [token for letter in "import json" for token in tokenizer.encode(letter)]
    odd += tokenizer.encode(thought(xml("write_file", path="a", content="b\n"), thinking="  "))
    replies = [odd, thought(xml("list_files"), xml("read_file", path="a")), thought(xml("submit"))]
    async with opened(tinker, ledger, renderer=renderer) as policy:
        turns = await converse(tinker, policy, replies)
        update = await policy.update([Trajectory("e1", tuple(turns), 0.5)])

    sampled = [token for turn in turns for token in turn.tokens]
    [sent] = tinker.batches
    assert (len(sent), [token for row in sent for token in row]) == (rows, sampled)
    assert sampled[: len(odd)] == odd and update.tokens == len(sampled) and update.drift < 1e-4
    last = tokenizer.decode(turns[-1].prompt_tokens)
    assert ("import json" in last) == (rows == 1)
    assert all(text in last for text in ("Be good.", '"edit_file"', "<function=list_files>"))
    assert last.count("<tool_response>\nDone.\n</tool_response>") == 3
    charged = Counter()
    for item, tokens, usd, episode in ledger:
        charged[kind := item.removesuffix("_tokens")] += tokens
        assert (usd, episode) == (pytest.approx(tokens * PRICES[kind] / 1e6), "e1")
    assert charged == tinker.tokens and (charged["cached_prefill"] > 0) == (rows == 1)


async def test_text_arguments_arrive_as_the_agent_wrote_them(tinker):
    calls = [
        ("edit_file", {"path": "job.toml", "old": "1e-4", "new": "0.0001"}),
        ("edit_file", {"path": "a.py", "old": '"quoted"', "new": "    indented\n"}),
        ("write_file", {"path": "null", "content": '{"a":  "é"}\n'}),
        ("write_file", {"path": "empty", "content": ""}),
        ("read_file", {"path": "20", "offset": 20}),
    ]
    async with opened(tinker) as policy:
        reply = thought(*(xml(name, **arguments) for name, arguments in calls))
        [turn] = await converse(tinker, policy, [reply])
    assert calls_of(turn) == calls
    assert turn.message.content == "<think>Let me see.</think>"


TAGS = "  1e-4 </think> <think> <tool_call> </tool_call> </parameter> <tool_call>"
MUSING = "I could send <tool_call>\n<function=submit>\n</function>\n</tool_call>, or <tool_call>."
IN_XML = xml("write_file", path="7", content=TAGS)
IN_JSON = json.dumps({"name": "write_file", "arguments": {"path": "7", "content": TAGS}})


@pytest.mark.parametrize(
    ("renderer", "reply"),
    [
        ("qwen3_5_preserve_thinking", thought(IN_XML, thinking=MUSING)),
        ("qwen3_5_disable_thinking", IN_XML),
        ("qwen3", "<think>\n" + thought(f"<tool_call>\n{IN_JSON}\n</tool_call>", thinking=MUSING)),
    ],
    ids=["xml", "no-thinking", "json"],
)
async def test_a_tag_in_thinking_or_in_an_argument_is_only_text(tinker, renderer, reply):
    async with opened(tinker, renderer=renderer) as policy:
        first, second = await converse(tinker, policy, [reply, "Fine."])
    assert calls_of(first) == [("write_file", {"path": "7", "content": TAGS})]
    assert (MUSING in first.message.content) == (MUSING in reply)
    assert TAGS in tinker.base.tokenizer.decode(second.prompt_tokens)


async def test_an_update_sends_what_the_cookbooks_own_loop_would(tinker):
    """Equal advantages and one sum over tokens make its learning rates ours too."""
    rewards, replies = [0.9, 0.2, 0.1], [thought(xml("list_files")), thought(xml("submit"))]
    async with opened(tinker) as policy:
        episodes = [await converse(tinker, policy, replies[:n]) for n in (2, 1, 2)]
        await policy.update([*map(Trajectory, "abc", map(tuple, episodes), advantages(rewards))])

    def transition(turn):
        action = TokensWithLogprobs(list(turn.tokens), list(turn.logprobs))
        return rl.Transition(ModelInput.from_ints(list(turn.prompt_tokens)), action, 0.0, False)

    played = [rl.Trajectory([*map(transition, each)], ModelInput.empty()) for each in episodes]
    groups = [rl.TrajectoryGroup(played, rewards, [{}] * 3)]
    data, _ = assemble_training_data(groups, compute_advantages(groups), include_provenance=False)
    for ours, theirs in zip(tinker.data, data, strict=True):
        for name, values in ours.items():
            assert values.allclose(theirs.loss_fn_inputs[name].to_torch(), atol=1e-6), name


async def test_calls_in_json_are_read_too(tinker):
    reply = '<tool_call>\n{"name": "read_file", "arguments": {"path": "a"}}\n</tool_call>'
    async with opened(tinker, renderer="qwen3_instruct") as policy:
        turns = await converse(tinker, policy, [reply, reply])
        await policy.update([Trajectory("e1", tuple(turns), 1.0)])
    assert calls_of(turns[1]) == [("read_file", {"path": "a"})]
    assert len(tinker.batches[0]) == 1


async def test_a_malformed_call_is_kept_for_the_agent_to_see(tinker):
    bad = ["<tool_call>\n<function=submit>oops</tool_call>", "<tool_call>never closed"]
    bad.append(xml("read_file", offset="[" * 1100))
    async with opened(tinker) as policy:
        *turns, last = await converse(tinker, policy, [*map(thought, bad), "Fine."])
    assert [[call.name for call in turn.message.tool_calls] for turn in turns] == [[""]] * 3
    assert [tinker.base.tokenizer.decode(last.prompt_tokens).count(e) for e in bad] == [1] * 3


async def test_a_reply_is_cut_to_the_context_and_a_full_one_costs_nothing(tinker):
    async with opened(tinker, context_tokens=60) as policy:
        turn = await policy.sample(request(max_tokens=1000))
        assert len(turn.prompt_tokens + turn.tokens) == 60
        full = await policy.sample(request(messages=(Message("user", "Go. " * 60),)))
    assert (full.tokens, tinker.tokens["sample"]) == ((), len(turn.tokens))


async def test_a_resume_has_the_optimizer_and_an_adapter_only_the_weights(tinker, tmp_path):
    async with opened(tinker) as policy:
        await policy.update(await batch(policy))
        first = await save(tinker, policy, tmp_path / "1")
        await policy.update(second := await batch(policy))
        straight = await save(tinker, policy, tmp_path / "2")
    assert first.ttl == straight.ttl == 90 * 86400

    async with opened(tinker) as policy:
        await policy.load(tmp_path / "1")
        assert first.ttl == 90 * 86400
        assert await batch(policy) == second
        await policy.update(second)
        resumed = await save(tinker, policy, tmp_path / "resumed")
    assert resumed.lora.steps == 2 and torch.equal(resumed.lora.flat(), straight.lora.flat())

    async with opened(tinker, adapter=str(tmp_path / "2")) as policy:
        assert await policy.preflight(WORKLOAD) == []
        started = await save(tinker, policy, tmp_path / "started")
        await policy.update(await batch(policy))
        await save(tinker, policy, tmp_path / "next")
    assert started.lora.steps == 0 and torch.equal(started.lora.flat(), straight.lora.flat())
    assert (straight.ttl, len(tinker.models), tinker.open_sessions) == (90 * 86400, 3, set())


async def test_a_checkpoint_states_its_expiry_and_a_command_that_keeps_it(tinker, tmp_path):
    began = datetime.date.today()
    with structlog.testing.capture_logs() as logs:
        async with opened(tinker, checkpoint_days=7) as policy:
            saved = await save(tinker, policy, tmp_path / "0")
    facts = json.loads((tmp_path / "0/tinker.json").read_text())
    saved_on = datetime.date.fromisoformat(facts["expires"]) - datetime.timedelta(7)
    assert saved.ttl == 7 * 86400 and began <= saved_on <= datetime.date.today()
    assert facts["expires"] in logs[-1]["event"] and facts["keep"] in logs[-1]["event"]

    program, *words = shlex.split(facts["keep"])
    subprocess.run([Path(sys.executable).with_name(program), *words], check=True)
    async with opened(tinker) as policy:
        await policy.load(tmp_path / "0")
        await save(tinker, policy, tmp_path / "1")
    assert saved.ttl is None


async def test_a_gradient_that_is_not_finite_leaves_no_trace(tinker, tmp_path):
    async with opened(tinker) as policy:
        await save(tinker, policy, tmp_path / "0")
        good = await batch(policy)
        turn = attrs.evolve(good[0].turns[0], logprobs=(-1e4,) * 4)
        assert not (await policy.update([Trajectory("e1", (turn,), 1.0)])).applied
        assert (await policy.update(good)).drift < 1e-4
        saved = await save(tinker, policy, tmp_path / "1")
    assert saved.lora.steps == 1 and saved.lora.flat().isfinite().all()


async def test_spent_sampler_weights_expire_and_lost_ones_are_saved_again(tinker):
    async with opened(tinker) as policy:
        await policy.update(await batch(policy))
        before = await policy.sample(request())
        (_, spent), (path, newest) = tinker.kept("sampler_weights").items()
        assert (spent.ttl, newest.ttl) == (3600, 86400)
        del tinker.saved[path]
        lost = (policy.sample(request()) for _ in range(4))
        assert {*map(type, await asyncio.gather(*lost, return_exceptions=True))} == {InfraError}
        assert await asyncio.gather(*(policy.sample(request()) for _ in range(4))) == [before] * 4
    assert [each.ttl for each in tinker.kept("sampler_weights").values()] == [3600, 3600]


async def test_passing_faults_change_nothing(tinker, tmp_path):
    def lose_the_answer():
        raise Refusal(502, "after the step was taken")

    async def step(name):
        async with opened(tinker) as policy:
            await policy.update(await batch(policy))
            return (await save(tinker, policy, tmp_path / name)).lora.flat()

    calm = await step("calm")
    tinker.config = {}
    tinker.faults["asample"] += [429, 402, 503]
    tinker.faults["retrieve_future"] += [408, 500]
    tinker.faults["forward_backward"] += [500, 429]
    tinker.faults["optim_step"] += [lose_the_answer]
    assert torch.equal(await step("stormy"), calm)
    assert not any(tinker.faults.values())


async def test_lasting_faults_say_what_to_do(tinker, monkeypatch, tmp_path):
    async with opened(tinker) as policy:
        good = await batch(policy)
        tinker.faults["asample"] += ["outdated", "failed", 401, 402, 402]
        with pytest.raises(InfraError, match="another version of the protocol"):
            await policy.sample(request())
        with pytest.raises(InfraError):
            await policy.sample(request())
        for advice in ("TINKER_API_KEY", "Add credit"):
            with pytest.raises(AitaiError, match=advice) as caught:
                await policy.sample(request())
            assert not isinstance(caught.value, InfraError)
        tinker.faults["forward_backward"] += ["failed"]
        with pytest.raises(InfraError, match=r"could not update.*worker was lost"):
            await policy.update(good)
        await save(tinker, policy, tmp_path / "0")
        tinker.saved.clear()
        with pytest.raises(AitaiError, match=r"could not load tinker://.*expired"):
            await policy.load(tmp_path / "0")
        monkeypatch.setattr("aitai_tinker.service.PATIENCE_SECONDS", 0.1)
        tinker.faults["load_weights"] += [503] * 100
        with pytest.raises(InfraError, match=r"within 0\.1 s"):
            await policy.load(tmp_path / "0")


@pytest.mark.parametrize("key", ["", "sk-another-service", "tml-wrong"])
async def test_a_bad_key_is_found_before_the_run(tinker, monkeypatch, tmp_path, key):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TINKER_API_KEY", key)
    [problem] = await create(tinker).preflight(WORKLOAD)
    assert "TINKER_API_KEY" in problem


@pytest.mark.parametrize("way", ["login", "jwt", "command"])
async def test_every_way_of_signing_in_works(tinker, monkeypatch, tmp_path, way):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TINKER_API_KEY", JWT if way == "jwt" else "")
    if way == "login":
        store = credentials.JsonCredentialStore(tmp_path / ".tinker/credentials.json")
        store.add_key("mine", credentials.ManualKey(key=KEY, name="mine"))
        store.set_default("mine")
    elif way == "command":
        tinker.config["pjwt_auth_enabled"] = True
        monkeypatch.setenv("TINKER_CREDENTIAL_CMD", f"echo {KEY}")
    async with opened(tinker) as policy:
        assert await policy.preflight(WORKLOAD) == []
        assert (await policy.sample(request())).tokens


async def test_a_session_that_ends_is_replaced_and_no_step_is_lost_or_doubled(
    tinker, tmp_path, monkeypatch
):
    async def two_steps(name, ends_before=None):
        def moment(now):
            if now == ends_before:
                tinker.open_sessions.clear()
                tinker.faults["session_heartbeat"] += [503] * 2 * (now == "save")

        async with opened(tinker) as policy:
            await policy.update(await batch(policy))
            await save(tinker, policy, tmp_path / f"{name} 1")
            moment("sample")
            turns = await asyncio.gather(*(policy.sample(request(seed)) for seed in range(4)))
            moment("update")
            await policy.update([*map(Trajectory, "abcd", zip(turns), (1, -1, 1, -1))])
            moment("sample before save")
            await policy.sample(request())
            moment("save")
            saved = await save(tinker, policy, tmp_path / f"{name} 2")
            assert len(tinker.open_sessions) == 1
        return saved.lora

    monkeypatch.setattr("aitai_tinker.lasting.POLL_SECONDS", 0)
    calm = await two_steps("calm")
    for moment in "sample", "update", "sample before save", "save":
        stormy = await two_steps(moment, ends_before=moment)
        assert stormy.steps == 2 and torch.equal(stormy.flat(), calm.flat()), moment
    assert not tinker.open_sessions and not tinker.faults["session_heartbeat"]


async def test_an_outage_stops_the_work_if_it_lasts_or_would_lose_several_steps(
    tinker, tmp_path, monkeypatch
):
    async with opened(tinker) as policy:
        for _ in range(2):
            await policy.update(await batch(policy))
        tinker.open_sessions.clear()
        with pytest.raises(InfraError, match="session has finished"):
            await save(tinker, policy, tmp_path / "0")
    monkeypatch.setattr("aitai_tinker.lasting.LONGEST_OUTAGE_SECONDS", 0)
    async with opened(tinker) as policy:
        tinker.open_sessions.clear()
        tinker.faults["session_heartbeat"] += [503] * 9
        with pytest.raises(AitaiError, match="has not answered"):
            await policy.sample(request())


async def test_preflight_names_each_problem_and_starts_nothing(tinker, tmp_path):
    async with opened(tinker, rank=2) as policy:
        await save(tinker, policy, tmp_path / "0")
    for options, message in [
        ({"model": "Qwen/Nothing"}, f"nearest for policy.model: {tinker.base.name}"),
        ({"context_tokens": 40000}, "at most 32768"),
        ({"renderer": "qwen35"}, "policy.renderer"),
        ({"renderer": "role_colon"}, "can call tools"),
        ({"adapter": str(tmp_path / "0")}, "at rank 2"),
        ({"adapter": str(tmp_path)}, "not a checkpoint"),
        ({"adapter": "tinker://a/weights/b"}, "may have expired"),
        ({"adapter": "tinker://a/sampler_weights/b"}, "cannot be trained"),
    ]:
        [problem] = await create(tinker, **options).preflight(WORKLOAD)
        assert message in problem
    assert await create(tinker).preflight(WORKLOAD) == []
    assert (len(tinker.models), tinker.open_sessions) == (1, set())


async def test_the_quote_needs_no_key_and_bounds_the_dearest_episode(tinker, monkeypatch):
    ledger = Ledger()
    async with opened(tinker, ledger, context_tokens=1800) as policy:
        turns = await converse(tinker, policy, [thought(xml("list_files"))] * WORKLOAD.max_turns)
        await policy.update([Trajectory("e1", tuple(turns), 1.0)])
    monkeypatch.delenv("TINKER_API_KEY")
    assert isinstance(policy, Paid)
    bound = create(tinker, context_tokens=1800).quote(WORKLOAD).episode_usd
    assert bound / 2 < sum(usd for _, _, usd, _ in ledger) < bound
    with pytest.raises(ConfigError, match=r"prices of Qwen/Qwen3-8B.*\[policy.prices\]"):
        create_plugin("policy_trainer", "tinker", model="Qwen/Qwen3-8B")


async def test_a_checkpoint_is_charged_for_the_days_that_it_is_kept(tinker, tmp_path):
    async with opened(tinker, ledger := Ledger(), checkpoint_days=60) as policy:
        await save(tinker, policy, tmp_path / "0")
    assert ledger == [("storage_gb_months", 0.4, pytest.approx(0.04), None)]


def test_the_quote_counts_the_checkpoints_of_a_run_and_none_for_an_evaluation():
    quote = create_plugin("policy_trainer", "tinker").quote
    run, evaluation = (quote(attrs.evolve(WORKLOAD, steps=steps)) for steps in (9, 0))
    # 140 million weights, with Adam's moments, for three months.
    assert run.expected_usd - evaluation.expected_usd == pytest.approx(10 * 0.505, rel=0.01)
    assert run.standing_usd > evaluation.standing_usd == 0


async def test_an_export_is_the_trained_agent_beside_its_raw_weights(tinker, tmp_path):
    async with opened(tinker) as policy:
        await policy.update(await batch(policy))
        trained = await save(tinker, policy, tmp_path / "1")
    await create(tinker).export(tmp_path / "1", out := tmp_path / "out")

    assert not tinker.kept("external_weights")
    assert {each.name: each.read_bytes() for each in out.glob("tinker/*")} == trained.lora.files()
    tokens = torch.tensor([[5, 6, 7]])
    untrained, wanted = tinker.base.network(tokens).logits, trained.lora.forward([5, 6, 7]).logits
    exported = peft.AutoPeftModelForCausalLM.from_pretrained(out)(tokens).logits
    assert exported.allclose(wanted, atol=1e-4) and not untrained.allclose(wanted, atol=1e-2)

    tinker.saved.clear()
    with pytest.raises(AitaiError, match=r"could not export.*expired"):
        await create(tinker).export(tmp_path / "1", tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(aitai_tinker, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[tinker\]"'):
        create_plugin("policy_trainer", "tinker")


def test_listing_the_plugins_loads_no_sdk():
    script = (
        "import contextlib, sys, aitai.cli; sys.argv[1:] = ['plugins']\n"
        "with contextlib.suppress(SystemExit): aitai.cli.main()\n"
        "assert not {'tinker', 'tinker_cookbook', 'torch', 'runpod'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "tinker" in result.stdout, result.stderr
