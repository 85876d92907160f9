import asyncio
import json
import math
import re
import shutil

import attrs
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aitai import ConfigError, Message, Trajectory, Turn, TurnRequest, create_plugin
from aitai.job.spec import read_spec
from aitai_local.agent import chat, guide
from aitai_local.model import lora, models
from local import naive
from support.plugins import Echo, encoded
from support.steered import first_request, validate

OPENING = (Message("system", "Write a job."), Message("user", "Echo a word."))


def opened(context, model, **options):
    policy = create_plugin("policy_trainer", "local", model=model, **options)
    asyncio.run(policy.open(context))
    return policy


def ask(policy, context, seed, earlier=(), max_tokens=12):
    task = Echo().task(0, "small")
    task = attrs.evolve(task, limits=attrs.evolve(task.limits, models=context.models))
    messages = [m for turn in earlier for m in (turn.message, Message("tool", "Wrote it."))]
    request = TurnRequest(
        episode="0",
        task=task,
        messages=(*OPENING, *messages),
        tools=first_request().tools,
        earlier=tuple(earlier),
        max_tokens=max_tokens,
        seed=seed,
    )
    return asyncio.run(policy.sample(request))


def written(turn):
    calls = [json.loads(each.arguments) for each in turn.message.tool_calls[:-1]]
    return {each["path"]: each["content"] for each in calls}


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
def test_the_gradient_over_stale_episodes_matches_the_naive_one(
    tiny_models, context, tmp_path, monkeypatch, architecture
):
    policy = opened(context, tiny_models[architecture], mode="free", temperature=0.8, layers=1)
    episodes = []
    for seed, advantage in enumerate([0.5, -0.2, -0.3]):
        first = ask(policy, context, seed)
        episodes.append(Trajectory("", (first, ask(policy, context, 9, [first])), advantage))
    naive.disturb(policy._adapter)
    ours = naive.catch_gradient(monkeypatch, policy._adapter)
    update = asyncio.run(policy.update(episodes))

    asyncio.run(policy.save(tmp_path))
    network = naive.load(tiny_models[architecture], tmp_path)
    terms = [
        (each.advantage, naive.logprobs(network, t.prompt_tokens, t.tokens, 0.8), t.logprobs)
        for each in episodes
        for t in each.turns
    ]
    naive.assert_same(ours, naive.gradient(network, terms))
    assert update.tokens == sum(len(then) for _, _, then in terms)
    assert update.drift > 0.01


def test_the_guided_gradient_matches_the_naive_one_under_the_same_mask(
    tiny_model, context, tmp_path, monkeypatch
):
    policy = opened(context, tiny_model, temperature=1.3)
    naive.disturb(policy._adapter)
    turns = [ask(policy, context, seed, max_tokens=4000) for seed in range(2)]
    ours = naive.catch_gradient(monkeypatch, policy._adapter)
    update = asyncio.run(
        policy.update([Trajectory("", (t,), a) for t, a in zip(turns, [1, -1], strict=True)])
    )
    assert update.importance_ratio == pytest.approx(1, abs=1e-4) and update.drift < 1e-4

    asyncio.run(policy.save(tmp_path))
    network, terms = naive.load(tiny_model, tmp_path), []
    for turn, advantage in zip(turns, [1, -1], strict=True):
        chosen = dict(guide.PatternGuide(policy._vocabulary, turn.note).replay(turn.tokens))
        assert all(each == 0 for i, each in enumerate(turn.logprobs) if i not in chosen)
        everything = torch.ones_like(next(iter(chosen.values())))
        masks = torch.stack([chosen.get(i, everything) for i in range(len(turn.tokens))])
        now = naive.logprobs(network, turn.prompt_tokens, turn.tokens, 1.3, masks)[list(chosen)]
        terms.append((advantage, now, [turn.logprobs[i] for i in chosen]))
    naive.assert_same(ours, naive.gradient(network, terms))


def test_self_distillation_moves_probability_only_to_what_did_better(tiny_model, context, tmp_path):
    first = opened(context, tiny_model, mode="free", lr=0.02)
    prompt = ask(first, context, 0).prompt_tokens
    turns = [Turn(Message("assistant", ""), prompt, (token,), ()) for token in (10, 11, 12)]
    for step in range(60):
        asyncio.run(first.imitate(turns, 1 - step / 60))
    asyncio.run(first.save(tmp_path))

    def probabilities():
        network = naive.load(tiny_model, tmp_path)
        return [naive.logprobs(network, prompt, t.tokens, 0.2).exp().item() for t in turns]

    before, start = probabilities(), shutil.copytree(tmp_path, tmp_path.with_suffix(".start"))
    sampled = [attrs.evolve(t, logprobs=(math.log(p),)) for t, p in zip(turns, before, strict=True)]
    _, second, likeliest = sorted(range(3), key=before.__getitem__)

    def learn(place, advantage):
        options = {
            "adapter": str(start),
            "epochs": 120,
            "lr": 2e-4,
            "temperature": 0.2,
            "layers": 0,
        }
        policy = opened(context, tiny_model, loss="self-distillation", **options)
        turn = attrs.evolve(sampled[place], logprobs=(min(sampled[place].logprobs[0], -0.01),))
        update = asyncio.run(policy.update([Trajectory("", (turn,), advantage)]))
        asyncio.run(policy.save(tmp_path))
        return probabilities()[place], update.kl

    assert learn(likeliest, -0.8)[0] == pytest.approx(before[likeliest], abs=0.05)
    # A weight of 4 * 0.25 on the token equals that of the present distribution.
    after, kl = learn(second, 0.25)
    assert after == pytest.approx((before[second] + 1) / 2, abs=0.1)
    assert kl == pytest.approx((r := after / before[second]) - 1 - math.log(r), rel=0.01)


def test_self_distillation_learns_under_a_grammar_too(tiny_model, context):
    policy = opened(context, tiny_model, loss="self-distillation", epochs=3, lr=0.01)
    turn = ask(policy, context, 0, max_tokens=4000)
    update = asyncio.run(policy.update([Trajectory("", (turn,), 1.0)]))
    assert update.applied and update.kl > 0


def test_an_adapter_trains_the_layers_that_the_config_says(tiny_models, context, tmp_path):
    model = models.borrow(tiny_models["deep"], "cpu")
    lora.Adapter(model, lora.matching(model, [r"\.[23]\."]), 4, 8).save(tmp_path)

    def trained(layers):
        weights = opened(context, model.name, adapter=str(tmp_path), layers=layers)._adapter.weights
        return {name.split(".")[4] for name, each in weights.items() if each.requires_grad}

    assert (trained(3), trained(0)) == ({"3"}, {"2", "3"})
    with pytest.raises(ConfigError, match=r"no weights on the top 2 layers.*policy\.layers = 0"):
        trained(2)


def test_a_sure_token_counts_only_if_it_is_a_choice_on_another_task(tiny_model, context):
    def tokens(*prompts):
        policy = opened(context, tiny_model, mode="free", loss="self-distillation")
        # After 10, the first episode chose 20. The second is sure of it there, and after 11.
        said = [((10, 20), (0.0, -1.0)), ((10, 20, 11, 20), (0.0,) * 4)]
        turns = [Turn(Message("assistant", ""), p, *s) for p, s in zip(prompts, said, strict=True)]
        return asyncio.run(policy.update([Trajectory("", (t,), 1.0) for t in turns])).tokens

    assert tokens((5, 6), (5, 6)) == 1
    assert tokens((5, 6), (5, 7)) == 2


def test_an_agent_that_has_used_its_tokens_says_so(tiny_model, context):
    policy = opened(context, tiny_model, mode="free", max_tokens=5)
    first = ask(policy, context, 0)
    second = ask(policy, context, 1, [first])
    assert (first.length, second.length) == (5, 0) and "out of tokens" in second.message.content


def test_the_grammar_allows_good_jobs_and_jobs_past_the_limits(tiny_model, context):
    policy, task = opened(context, tiny_model, temperature=50), Echo().task(0, "small")
    task = attrs.evolve(task, limits=attrs.evolve(task.limits, models=context.models))
    turns = [ask(policy, context, seed, max_tokens=4000) for seed in range(12)]
    assert all(turn.message.tool_calls[-1].name == "submit" for turn in turns)
    jobs = [encoded(written(turn)) for turn in turns]
    within = [job for job in jobs if not isinstance(read_spec(job["job.toml"], task.limits), list)]
    assert 0 < len(within) < len(jobs) == len({tuple(job.values()) for job in jobs})
    for job in within[:2]:
        assert validate(job, task, context.sandbox).spec.model == tiny_model


def test_a_later_turn_extends_the_sampled_tokens(tiny_model, context):
    policy = opened(context, tiny_model, mode="free")
    first = ask(policy, context, 0)
    second = ask(policy, context, 1, [first])
    so_far = first.prompt_tokens + first.tokens
    assert second.prompt_tokens[: len(so_far)] == so_far


def test_thinking_that_the_template_drops_is_still_trained_on(tiny_model, context):
    policy = opened(context, tiny_model, mode="free")
    thought = policy._model.encode("<think>my bill</think>yes<|im_end|>")
    prompt = ask(policy, context, 0).prompt_tokens
    first = Turn(Message("assistant", "yes"), prompt, thought, (-6.0,) * len(thought))
    second = ask(policy, context, 1, [first])
    assert "my bill" not in policy._model.decode(second.prompt_tokens)
    update = asyncio.run(policy.update([Trajectory("", (first, second), 1.0)]))
    assert update.tokens == len(thought) + len(second.tokens)


def test_a_checkpoint_restores_the_weights_and_the_optimizer(tiny_model, context, tmp_path):
    def learn(policy, seed):
        asyncio.run(policy.update([Trajectory("", (ask(policy, context, seed),), 1.0)]))
        return ask(policy, context, 99).logprobs

    first, second = (opened(context, tiny_model, mode="free") for _ in range(2))
    saved = learn(first, 0)
    asyncio.run(first.save(tmp_path))
    asyncio.run(second.load(tmp_path))
    assert learn(first, 1) == learn(second, 1) != saved
    started = opened(context, tiny_model, adapter=str(tmp_path), temperature=1.0, min_p=0.0)
    assert ask(started, context, 99).logprobs == saved


def test_a_saved_agent_writes_its_first_reply_in_fewer_passes(tiny_model, context, tmp_path):
    def first_reply(**options):
        policy = opened(context, tiny_model, mode="free", temperature=0.01, min_p=0.0, **options)
        passes, last = [], policy._forward.last
        policy._forward.last = lambda *given: passes.append(1) or last(*given)
        return policy, ask(policy, context, 0, max_tokens=80).tokens, len(passes)

    policy, expected, slow = first_reply()
    asyncio.run(policy.save(tmp_path))
    _, tokens, quick = first_reply(adapter=str(tmp_path))
    assert tokens == expected and quick < slow
    (out := tmp_path / "out").mkdir()
    asyncio.run(policy.export(tmp_path, out))
    assert not (out / "replies.txt").exists()
    (tmp_path / "replies.txt").write_bytes(b"\xff not what it says")
    assert first_reply(adapter=str(tmp_path))[1] == expected


def test_a_key_stays_out_of_a_checkpoints_replies(tiny_model, context, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "a-secret-of-some-length")
    policy = opened(context, tiny_model, mode="free")
    policy._replies.append(policy._model.encode(f"I found {key}."))
    asyncio.run(policy.save(tmp_path))
    assert (tmp_path / "replies.txt").read_text() == "I found <SOME_API_KEY>."


def test_an_update_frees_the_work_on_all_replies_but_one_and_keeps_the_guesses(tiny_model, context):
    policy = opened(context, tiny_model, mode="free")
    turns, speculator = (
        [ask(policy, context, seed) for seed in range(3)],
        policy._forward.speculator,
    )
    asyncio.run(policy.update([Trajectory("", (turn,), 1.0) for turn in turns]))
    kept, first = tuple(policy._forward._tokens), turns[0].prompt_tokens + turns[0].tokens
    assert kept == first[: len(kept)] and len(kept) > len(turns[0].prompt_tokens)
    assert policy._forward.speculator is speculator
    after = ask(policy, context, 4)
    policy._forward = policy._model.forward()
    assert after.logprobs == pytest.approx(ask(policy, context, 4).logprobs, abs=1e-4)


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(tiny_model, context):
    policy = opened(context, tiny_model, mode="free")
    turn = ask(policy, context, 0)
    overflowing = attrs.evolve(turn, logprobs=(-1e9,) * len(turn.tokens))
    assert not asyncio.run(policy.update([Trajectory("", (overflowing,), 1.0)])).applied
    assert ask(policy, context, 0) == turn


def test_an_adapter_that_is_not_there_is_a_config_error(tiny_model, context):
    with pytest.raises(ConfigError, match=r"policy\.adapter"):
        opened(context, tiny_model, adapter="nowhere")


FRAGMENTS = st.sampled_from([chat.OPEN, chat.CLOSE, "{", "}", '"name"', ":", '"', "[" * 3000, "\n"])
NOISE = st.lists(FRAGMENTS | st.text(max_size=5)).map("".join)


@given(NOISE)
def test_any_text_parses_and_an_opening_tag_is_never_dropped_in_silence(text):
    assert bool(chat.parse(text).tool_calls) == (chat.OPEN in text)


@given(
    st.lists(
        st.tuples(st.sampled_from(["write_file", "submit"]), st.dictionaries(st.text(), NOISE))
    )
)
def test_calls_survive_formatting_whatever_their_arguments_hold(calls):
    parsed = chat.parse("So: " + "\n".join(chat.format_call(*call) for call in calls))
    assert [(each.name, json.loads(each.arguments)) for each in parsed.tool_calls] == calls
    assert re.fullmatch(r"So:\s*", parsed.content)
