import collections
import random

import attrs
import pytest
import torch

from aitai import InfraError, JobError, JobSpec, Message
from aitai_local.inner import training
from aitai_local.model import grpo, linear, lora, models, sampling, sft
from aitai_local.model.sampling import Generation, generate
from aitai_local.model.tree import attention, shared_prefix
from aitai_local.model.tree import forward as tree
from aitai_local.model.tree.prefix_cache import PrefixCache
from local import driving, naive


def chats(*prompts):
    return [(Message("user", each),) for each in prompts]


def sample(steps):
    return [(n, reply.text) for n, reply in steps.sample(steps.first_turns()).items()]


CHATS = chats("my bill", "my bill is high", "the app", "a" * 90)
SPEC = JobSpec(
    model="",
    max_steps=1,
    seq_len=256,
    lr=0.01,
    rank=4,
    batch_size=16,
    group_size=4,
    temperature=0.7,
    max_completion_tokens=6,
)
ARCHITECTURES = ["llama", "qwen3", "gpt2", "16-bit"]


def start(folder, cache=None, **changes):
    model, spec = models.borrow(folder, "cpu"), attrs.evolve(SPEC, **changes)
    adapter = training.attach(model, spec, 0)
    return model, driving.Steps(adapter, spec, CHATS, "It is", cache or PrefixCache(2**30))


def squeeze(monkeypatch):
    """Limits so small that every kind of batch is split, and the cache is dropped often."""
    for name, value in {"CPU_CACHE_BYTES": 60_000, "CPU_ACTIVATION_BYTES": 200_000}.items():
        monkeypatch.setattr(tree, name, value)
    monkeypatch.setattr(tree, "CHUNK", 7)
    monkeypatch.setattr(tree, "TRUNK", 4)
    monkeypatch.setattr(tree, "PRELOAD_PROMPTS", 1)
    for name, value in {"CPU_SPREAD": 3, "CPU_SPAN": 5, "ONE_BLOCK": 0}.items():
        monkeypatch.setattr(attention, name, value)
    for name, value in {"CALL_KEYS": 2, "MOST_KEYS": 20, "LONG_START": 2}.items():
        monkeypatch.setattr(shared_prefix, name, value)
    monkeypatch.setattr(sampling, "STRETCH", 4)
    monkeypatch.setattr(grpo, "LOGIT_ROWS", 5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("layers", [None, (r"\.1\.",)], ids=["all layers", "top layer"])
@pytest.mark.parametrize("squeezed", [False, True], ids=["roomy", "squeezed"])
@pytest.mark.parametrize("tokens", [1, 6])
def test_logprobs_and_gradient_match_the_naive_ones(
    tiny_models, tmp_path, monkeypatch, architecture, layers, squeezed, tokens
):
    if squeezed:
        squeeze(monkeypatch)
    settings = {"target_modules": layers, "max_completion_tokens": tokens}
    model, steps = start(tiny_models[architecture], **settings)
    assert isinstance(model.forward(), tree.TreeForward) == (architecture != "gpt2")
    naive.disturb(steps.adapter)
    rng = random.Random(0)
    # After a real step, whatever was cached from the old weights must not be used.
    steps.learn([rng.random() for _ in sample(steps)])
    sample(steps)
    replies = [reply for _, reply in steps.trainer._replies]
    rewards = [0.35] * 4 + [rng.random() for _ in range(12)]
    ours = naive.catch_gradient(monkeypatch, steps.adapter)
    steps.learn(rewards)

    steps.adapter.save(tmp_path)
    network, terms = naive.load(tiny_models[architecture], tmp_path), []
    for index, reply in enumerate(replies):
        now = naive.logprobs(network, reply.prompt, reply.tokens, SPEC.temperature)
        assert now.tolist() == pytest.approx(reply.logprobs, abs=1e-4)
        if index >= 4:
            mean = sum(rewards[index // 4 * 4 :][:4]) / 4
            terms.append((rewards[index] - mean, now, reply.logprobs))
    naive.assert_same(ours, naive.gradient(network, terms))


def test_one_pass_samples_and_trains_one_token_replies(tiny_model):
    model, steps = start(tiny_model, max_completion_tokens=1)
    passes, counts = [], []
    model.network.model.layers[-1].mlp.act_fn.register_forward_hook(lambda *_: passes.append(1))
    for learning in (4, 1, 0):
        passes.clear()
        sample(steps)
        steps.learn([0.0, 1.0, 0.0, 1.0] * learning + [0.0] * 4 * (4 - learning))
        counts.append(len(passes))
    assert counts == [1, 1, 1]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_over_several_turns_only_the_replies_bear_a_loss(
    tiny_models, tmp_path, monkeypatch, architecture
):
    model, steps = start(tiny_models[architecture], batch_size=4)
    naive.disturb(steps.adapter)
    first = steps.first_turns()
    said, hint = steps.sample(first), Message("user", "Again.")
    second = {i: (*first[i], Message("assistant", f"It is{said[i].text}"), hint) for i in (0, 2)}
    assert list(steps.sample(second | {3: chats("a" * 999)[0]})) == [0, 2]
    ours, rewards = naive.catch_gradient(monkeypatch, steps.adapter), [1.0, 0.0, 0.25, 0.75]
    replies = steps.trainer._replies
    steps.learn(rewards)

    steps.adapter.save(tmp_path)
    network, terms = naive.load(tiny_models[architecture], tmp_path), []
    turns = [*first.items(), *second.items()]
    for (rollout, chat), (_, reply) in zip(turns, replies, strict=True):
        prompt = model.encode(model.render(chat) + "It is")
        now = naive.logprobs(network, prompt, reply.tokens, SPEC.temperature)
        terms.append((rewards[rollout] - 0.5, now, reply.logprobs))
    naive.assert_same(ours, naive.gradient(network, terms))


def test_the_onednn_layer_matches_the_plain_one():
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This build of PyTorch has no oneDNN.")
    layer, x = torch.nn.Linear(24, 40).requires_grad_(False), torch.randn(9, 24, requires_grad=True)
    expected = layer(x)
    layer.__class__ = linear.FrozenLinear
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), x) for y in (layer(x), expected))
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_are_those_of_transformers(tiny_models, architecture):
    model, plain = (each(tiny_models[architecture], "cpu") for each in (models.borrow, models.load))
    prompts = [chat[0].content for chat in CHATS]
    for prompt, reply in zip(
        prompts, training.answer(model, CHATS, "It is", 40, PrefixCache(2**30)), strict=True
    ):
        ids = torch.tensor([model.encode(model.render([Message("user", prompt)]) + "It is")])
        tokens = plain.network.generate(ids, do_sample=False, max_new_tokens=40, pad_token_id=0)
        assert reply == model.decode(tokens[0, ids.shape[1] :].tolist())


def test_the_plain_path_reads_each_token_once(tiny_models):
    forward = models.load(tiny_models["gpt2"], "cpu").forward()
    forward.last([(5,) * 9])
    first = forward.flops
    forward.last([(5,) * 10])
    assert forward.flops == first * 10 // 9


def test_tokens_are_drawn_as_often_as_their_recorded_probabilities_say(tiny_model):
    model = models.load(tiny_model, "cpu")
    replies = [Generation((1, 5, 9), 1, random.Random(seed)) for seed in range(3000)]
    generate(model.forward(), replies, model.stops, 0.2)
    counts = collections.Counter((each.tokens[0], round(each.logprobs[0], 3)) for each in replies)
    for (_, logprob), count in counts.most_common(3):
        assert count / 3000 == pytest.approx(torch.e**logprob, abs=0.03)


def test_min_p_leaves_out_just_the_unlikely_tokens_and_keeps_the_recorded_probabilities(tiny_model):
    forward = models.load(tiny_model, "cpu").forward()
    probabilities = (forward.logits(forward.last([(1, 5, 9)])[0])[0] / 0.5).softmax(-1)
    top = probabilities.topk(4)
    replies = [Generation((1, 5, 9), 1, random.Random(n)) for n in range(200)]
    generate(forward, replies, (), 0.5, min_p=float(top.values[2:].mean() / top.values[0]))
    assert {each.tokens[0] for each in replies} == set(top.indices[:3].tolist())
    for each in replies:
        assert each.logprobs == pytest.approx(
            [probabilities[each.tokens[0]].log().item()], abs=1e-4
        )


@pytest.mark.parametrize("squeezed", [False, True], ids=["roomy", "squeezed"])
@pytest.mark.parametrize("loader", [models.borrow, models.load], ids=["kernels", "PyTorch"])
def test_speculative_decoding_saves_passes_and_changes_no_reply(
    tiny_models, monkeypatch, squeezed, loader
):
    if squeezed:
        squeeze(monkeypatch)
    monkeypatch.setattr(shared_prefix, "LONG_START", 9)
    monkeypatch.setattr(attention, "ONE_BLOCK", 0)
    model = loader(tiny_models["16-bit"], "cpu")
    naive.disturb(lora.Adapter(model, lora.top_layers(model, 1), 4, 32))

    def play(forward):
        passes, last = [], forward.last
        forward.last = lambda *given: passes.append(1) or last(*given)
        replies = [Generation((1, 5, 9 + n % 2), 70, random.Random(n)) for n in range(8)]
        for some in replies[:2], replies[2:]:
            generate(forward, some, model.stops, 0.03)
        return replies, len(passes)

    plain = model.forward()
    plain.speculator = None
    (expected, slow), (replies, quick) = play(plain), play(model.forward())
    assert len({tuple(each.tokens) for each in expected}) > 4 and quick < slow
    for ours, theirs in zip(replies, expected, strict=True):
        assert ours.tokens == theirs.tokens
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-3)


def test_a_full_tree_keeps_its_newer_half(tiny_model, monkeypatch):
    monkeypatch.setattr(tree, "CPU_CACHE_BYTES", 60_000)
    model = models.load(tiny_model, "cpu")
    forward = model.forward()
    sequences = [(1, 2, *[token] * (forward.sample_tokens // 5)) for token in range(3, 9)]
    features = [forward.last([each])[0] for each in sequences]
    flops = forward.flops
    assert forward.last([sequences[3]])[0].equal(features[3]) and forward.flops == flops
    longer = [(*each, 7) for each in sequences[2:]]
    torch.testing.assert_close(forward.last(longer), model.forward().last(longer))


def test_a_rewarded_token_becomes_likely(tiny_model):
    _, steps = start(tiny_model, max_completion_tokens=1, batch_size=128, group_size=32)
    curve = [steps.learn([float("e" in text) for _, text in sample(steps)]) for _ in range(25)]
    assert curve[-1] > curve[0] + 0.3


def test_equal_rewards_leave_the_weights_exactly_as_they_were(tiny_model):
    _, steps = start(tiny_model, group_size=8)
    before = {name: weight.clone() for name, weight in steps.adapter.weights.items()}
    steps.learn([0.35 for _ in sample(steps)])
    assert all(weight.equal(before[name]) for name, weight in steps.adapter.weights.items())


@pytest.mark.parametrize(
    "change",
    [
        {"lr": 0.02},
        {"weight_decay": 0.9},
        {"max_norm": 1e-6},
        {"rank": 2},
        {"alpha": 8.0},
        {"target_modules": ("q_proj",)},
        {"batch_size": 8},
        {"group_size": 8},
        {"temperature": 1.5},
        {"max_completion_tokens": 2},
        {"seq_len": 118},
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_key_of_a_job_changes_the_result(tiny_model, change):
    def train(**changes):
        model, steps = start(tiny_model, **changes)
        if "seq_len" in changes:
            longest = len(model.encode(model.render(CHATS[-1]) + "It is"))
            _, steps = start(tiny_model, seq_len=longest + 1)
        driving.train(steps.trainer, steps.spec, driving.Lengths(CHATS))
        return [weight.tolist() for weight in steps.adapter.weights.values()]

    assert train() == train() != train(**change)


def test_a_prompt_past_seq_len_is_refused_not_cut(tiny_model):
    with pytest.raises(JobError, match=r"job\.toml: .* Raise seq_len"):
        sample(start(tiny_model, seq_len=30)[1])


def test_a_target_that_matches_nothing_is_refused(tiny_model):
    with pytest.raises(JobError, match="'c_attn' matches no linear layer"):
        start(tiny_model, target_modules=("q_proj", "c_attn"))


def test_a_job_leaves_nothing_on_the_shared_model(tiny_model):
    model, cache = models.load(tiny_model, "cpu"), PrefixCache(2**30)
    before = training.answer(model, chats("my bill"), "", 20, cache)
    steps = driving.Steps(
        training.attach(model, SPEC, 0), attrs.evolve(SPEC, lr=0.5), CHATS, "", cache
    )
    steps.learn([float(len(text)) for _, text in sample(steps)])
    assert training.answer(model, chats("my bill"), "", 20, cache) != before
    lora.detach(model)
    assert training.answer(model, chats("my bill"), "", 20, cache) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda saved: {name.replace("base_model.model.", ""): w for name, w in saved.items()},
        lambda saved: saved | {"base_model.model.other.lora_A.weight": torch.zeros(4, 32)},
        lambda saved: dict(list(saved.items())[1:]),
        lambda saved: {name: w[:, :3].contiguous() for name, w in saved.items()},
    ],
    ids=["other prefix", "extra key", "missing key", "wrong width"],
)
def test_an_adapter_that_does_not_fit_is_never_taken_for_the_base_model(
    tiny_model, tmp_path, spoil
):
    from safetensors.torch import load_file, save_file

    start(tiny_model)[1].adapter.save(tmp_path)
    save_file(spoil(load_file(tmp_path / lora.WEIGHTS)), tmp_path / lora.WEIGHTS)
    with pytest.raises(InfraError, match="fit"):
        lora.Adapter.open(models.load(tiny_model, "cpu"), tmp_path)


@pytest.mark.parametrize("capacity", [2**30, 20_000], ids=["roomy", "evicting"])
@pytest.mark.parametrize("architecture", ["deep", "deep 16-bit"], ids=["PyTorch", "kernels"])
def test_a_job_gives_the_same_numbers_whatever_ran_before_it(
    tiny_models, monkeypatch, capacity, architecture
):
    monkeypatch.setattr(tree, "PRELOAD_PROMPTS", 2)
    folder = (
        tiny_models["deep"] if architecture == "deep" else naive.in_16_bits(tiny_models["deep"])
    )

    def job(cache, layer, prompts):
        settings = {"target_modules": (rf"\.{layer}\.",), "batch_size": 4 * prompts}
        model, steps = start(folder, cache, **settings)
        naive.disturb(steps.adapter)
        gradient = naive.catch_gradient(monkeypatch, steps.adapter)
        steps.learn([float(len(text)) for _, text in sample(steps)])
        replies = training.answer(model, chats("my bill", "b" * 70), "", 9, cache)
        return gradient, replies, steps.trainer.nominal_seconds

    shared = PrefixCache(capacity)
    # Hidden states are kept below layers 2, 4 and 5.
    for settings in (2, 3), (0, 1), (5, 2), (3, 4), (4, 4):
        ours, alone = job(shared, *settings), job(PrefixCache(0), *settings)
        assert ours[0] and all(each.equal(alone[0][name]) for name, each in ours[0].items())
        assert ours[1:] == alone[1:] and 0 < shared.size <= capacity


def test_the_frozen_layers_run_once_on_a_reply_that_two_models_give(tiny_models, monkeypatch):
    model, _ = start(tiny_models["deep"], target_modules=(r"\.5\.",))
    cache, ran, extend = PrefixCache(2**30), [], tree.TreeForward._extend
    first = training.answer(model, CHATS, "It is", 9, cache)
    monkeypatch.setattr(
        tree.TreeForward, "_extend", lambda *given: ran.append(given[1]) or extend(*given)
    )
    assert training.answer(model, CHATS, "It is", 9, cache) == first
    assert set(ran) == {range(5, 6)} and len(ran) > 1


def test_training_never_finds_the_work_on_a_hidden_prompt(tiny_model):
    cache, sizes = PrefixCache(2**30), []
    model, steps = start(tiny_model, cache, target_modules=(r"\.1\.",))
    for work in [lambda: training.answer(model, CHATS, "It is", 1, cache)] * 2 + [
        lambda: sample(steps)
    ]:
        work()
        sizes.append(cache.size)
    assert sizes == [sizes[0], sizes[0], 2 * sizes[0]]


@pytest.mark.parametrize("architecture", ["llama", "16-bit"])
def test_the_start_that_different_prompts_share_is_trained_once(tiny_models, architecture):
    def trained(trunk):
        model = models.borrow(tiny_models[architecture], "cpu")
        adapter = lora.Adapter(model, lora.linear_layers(model), 4, 8)
        naive.disturb(adapter)
        forward = model.forward()
        forward.train_tokens = 100
        prompts = [(*range(5, 95), *range(start, start + 9)) for start in range(7, 15)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tree, "TRUNK", trunk)
            sft.accumulate(forward, [sft.example(model, each, " my bill") for each in prompts])
        return forward.flops, {name: each.grad for name, each in adapter.weights.items()}

    (once, ours), (each_time, theirs) = trained(90), trained(200)
    assert once < each_time / 3
    naive.assert_same(ours, theirs)


def test_a_half_precision_model_trains_full_precision_weights(tiny_model):
    model = models.load(tiny_model, "cpu")
    model.network.to(torch.bfloat16)
    steps = driving.Steps(
        training.attach(model, SPEC, 0), attrs.evolve(SPEC, lr=1e-6), CHATS, "", PrefixCache(2**30)
    )
    naive.disturb(steps.adapter)
    before = {name: weight.clone() for name, weight in steps.adapter.weights.items()}
    steps.learn([float(len(text)) for _, text in sample(steps)])
    assert all((w != before[n]).float().mean() > 0.9 for n, w in steps.adapter.weights.items())
