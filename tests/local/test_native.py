"""Our own kernels, against plain transformers and peft, on shapes and trees drawn at random."""

import os
import random
import shutil

import pytest
import structlog
import torch
import transformers

from aitai_local.model import compute, grpo, linear, lora, models, sft
from aitai_local.model.choosing import Diverged
from aitai_local.model.sampling import Generation, generate
from aitai_local.model.tree import forward as tree
from aitai_local.model.tree.packed_layers import TorchKernels
from aitai_local.native import buffers, library, passes
from local import naive
from support.tiny import make_tokenizer

pytestmark = pytest.mark.skipif(
    not (library.instructions() and shutil.which(os.environ.get("CXX", "g++"))),
    reason="The kernels need an x86 CPU and g++.",
)

CONFIGS = [transformers.LlamaConfig, transformers.Qwen2Config, transformers.Qwen3Config]
ERRORS = {"float32": (1e-4, 2e-4), "int16": (0.005, 0.002), "bfloat16": (0.1, 0.05)}
"""The most by which a log-probability may be off, and a gradient in proportion."""
WIDE = [pytest.param(each, marks=pytest.mark.hardware) for each in ("AVX512", "bfloat16")]


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture(params=["AVX2", "int16", *WIDE])
def arithmetic(request, monkeypatch):
    """Has the kernels built for one set of instructions."""
    if request.param in ("AVX2", "int16"):
        monkeypatch.setattr(library, "instructions", lambda: library.INSTRUCTIONS["AVX2"])
    elif library.instructions() != library.INSTRUCTIONS["AVX512"]:
        pytest.skip("This CPU lacks AVX-512.")
    elif request.param == "bfloat16" and library.quickest() != "bfloat16":
        pytest.skip("This CPU lacks AVX512-BF16.")
    return request.param if request.param in ERRORS else "float32"


@pytest.fixture
def products(request, monkeypatch):
    """Has PyTorch run the layers: as on ARM, or on oneDNN in either precision."""
    if request.param == "plain":
        monkeypatch.setattr(linear, "ONEDNN", False)
    elif request.param == "bfloat16" and not linear.has_bfloat16():
        pytest.skip("This CPU lacks AVX512-BF16.")
    monkeypatch.setattr(library, "instructions", lambda: None)
    return "bfloat16" if request.param == "bfloat16" else "float32"


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def random_model(rng, kind, tokenizer, folder, **changes):
    groups = rng.randint(1, 3)
    sizes = {
        "vocab_size": rng.choice([702, 1600]),
        "hidden_size": 16 * groups * (shared := rng.choice([1, 2, 3, 7])),
        "intermediate_size": rng.choice([48, 80, 176]),
        "head_dim": rng.choice([16, 48, 80]),
        "num_attention_heads": groups * shared,
        "num_key_value_heads": groups,
        "num_hidden_layers": 3,
        "attention_bias": rng.random() < 0.5,
        "mlp_bias": rng.random() < 0.5,
    }
    torch.manual_seed(0)
    config = kind(**sizes | changes, initializer_range=sizes["hidden_size"] ** -0.5)
    network = transformers.AutoModelForCausalLM.from_config(config)
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    network.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def random_examples(rng):
    """Sequences that part from each other anywhere. Some are longer than one slice of keys."""
    sequences = [tuple(rng.choices(range(700), k=rng.randint(3, 230)))]
    for _ in range(rng.randint(4, 14)):
        start = rng.choice(sequences)[: rng.choice([0, 2, 40, 999])]
        sequences.append(start + tuple(rng.choices(range(700), k=rng.choice([3, 4, 30]))))
    return [(each[:-n], each[-n:]) for each in sequences for n in [rng.randint(1, 2)]]


@pytest.mark.parametrize("seed", range(9))
def test_logprobs_and_gradients_match_the_naive_ones(
    tmp_path, monkeypatch, tokenizer, threads, arithmetic, seed
):
    compare_with_naive(tmp_path, monkeypatch, tokenizer, threads, arithmetic, seed)


@pytest.mark.parametrize("products", ["plain", "float32", WIDE[1]], indirect=True)
@pytest.mark.parametrize("seed", range(4))
def test_so_do_those_of_pytorchs_packed_layers(
    tmp_path, monkeypatch, tokenizer, threads, products, seed
):
    compare_with_naive(tmp_path, monkeypatch, tokenizer, threads, products, seed)


def compare_with_naive(tmp_path, monkeypatch, tokenizer, threads, arithmetic, seed):
    rng = random.Random(seed)
    folder = random_model(rng, CONFIGS[seed % 3], tokenizer, tmp_path / "model")
    threads(rng.randint(1, 3))
    monkeypatch.setitem(passes.LONGEST_STRIP, arithmetic, rng.choice([18, 72]))
    monkeypatch.setattr(tree, "TRUNK", 20)
    model = models.borrow(folder, "cpu", arithmetic=arithmetic)
    assert model.kernels and model.arithmetic == arithmetic
    names = lora.top_layers(model, rng.randint(1, 3))
    targets = rng.sample(names, rng.choice([2, len(names)]))
    adapter = lora.Adapter(model, targets, rank := rng.choice([1, 5, 8, 19, 70]), 2 * rank)
    examples, forward = random_examples(rng), model.forward(whole=seed % 4 == 3)
    forward.train_tokens = rng.choice([60, 4000])
    samples = [sft.sample(*each) for each in examples]
    # After a step, nothing that was made from the old weights may be used.
    sft.accumulate(forward, samples)
    grpo.step(adapter.optimizer(0), forward, 1, 0.02)
    sft.accumulate(forward, samples)
    replies = [Generation(prompt, 3, random.Random(n)) for n, (prompt, _) in enumerate(examples)]
    generate(model.forward(), replies, ())

    adapter.save(tmp_path)
    network = naive.load(folder, tmp_path)
    for reply in replies:
        expected = naive.logprobs(network, reply.prompt, reply.tokens).tolist()
        assert reply.logprobs == pytest.approx(expected, abs=ERRORS[arithmetic][0])
    now = [naive.logprobs(network, *each) for each in examples]
    theirs = naive.gradient(network, [(1, each, each.tolist()) for each in now])
    ours = {name: each.grad for name, each in adapter.weights.items()}
    naive.assert_same(ours, theirs, within=ERRORS[arithmetic][1])


@pytest.mark.parametrize("seed", range(3))
def test_no_bit_depends_on_the_batch_on_earlier_work_or_on_the_free_cores(
    tmp_path, monkeypatch, tokenizer, threads, arithmetic, seed
):
    rng = random.Random(seed)
    folder = random_model(rng, CONFIGS[seed], tokenizer, tmp_path / "model")
    model, examples = models.borrow(folder, "cpu", arithmetic=arithmetic), random_examples(rng)
    naive.disturb(adapter := lora.Adapter(model, lora.top_layers(model, 2), 4, 8))
    threads(2)

    def work(batches, free):
        monkeypatch.setattr(compute, "free_threads", lambda: free)
        forward, found = model.forward(), {}
        for batch in batches:
            replies = {n: Generation(examples[n][0], 4, random.Random(n)) for n in batch}
            generate(forward, list(replies.values()), ())
            found |= {n: reply.logprobs for n, reply in replies.items()}
        adapter.optimizer(0).zero_grad()
        sft.accumulate(forward, [sft.sample(*each) for each in examples])
        return found, [each.grad.tolist() for each in adapter.weights.values()]

    numbers = range(len(examples))
    assert work([numbers], 2) == work([[n] for n in reversed(numbers)], 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_backward_pass_leaves_out_the_rows_of_prompts_that_bear_no_loss(
    tiny_models, monkeypatch, threads, seed
):
    rng, kept, keep = random.Random(seed), [], passes.KernelPass.keep
    threads(1 + seed % 3)
    monkeypatch.setattr(
        passes.KernelPass, "keep", lambda *given: kept.append(given[1]) or keep(*given)
    )
    model = models.borrow(tiny_models["16-bit"], "cpu")
    adapter = lora.Adapter(model, lora.linear_layers(model), 4, 8)
    naive.disturb(adapter)
    prompts = [prompt for prompt, _ in random_examples(rng)]
    learning = rng.sample(prompts, 3)

    def gradient(rehearsed):
        model.network.zero_grad()
        (forward := model.forward()).rehearse(rehearsed)
        sft.accumulate(forward, [sft.sample(each, (5,)) for each in learning])
        return {name: each.grad for name, each in adapter.weights.items()}

    naive.assert_same(gradient(prompts), gradient(learning))
    nodes = {each[: n + 1] for each in learning for n in range(len(each))}
    assert list(map(len, kept)) == [len(nodes)] * 2


@pytest.mark.parametrize("backward", [False, True])
def test_a_product_is_right_even_where_its_sum_is_largest(
    tmp_path, tokenizer, arithmetic, backward
):
    """That is for an input which points the same way as the weights. Integers could overflow."""
    folder = random_model(random.Random(0), CONFIGS[0], tokenizer, tmp_path, vocab_size=1600)
    model = models.borrow(folder, "cpu", arithmetic=arithmetic)
    weight = model.network.lm_head.weight.data
    weight = weight.T if backward else weight
    weight[0], weight[1], weight[2, 1:], weight[3] = 1, 0, 0, weight[3].sign()
    # Winograd's sums pair an input with the weight two places on.
    weight[4] = weight[2].roll(2)
    weight = weight.float()
    x = torch.cat([weight[:6] * scale for scale in (1, -1e-9, 1e9)])
    found = model.kernels.layers(model.network, arithmetic).head_product(x, backward=backward)
    room = ERRORS[arithmetic][1] * x.norm(dim=1).outer(weight.norm(dim=1))
    assert ((found - x @ weight.T).abs() <= room).all()


@pytest.mark.parametrize(("rest", "is_thinned"), [(0, True), (1e-9, True), (3e-6, False)])
def test_the_output_layers_gradient_skips_only_tokens_that_do_not_matter(
    tmp_path, tokenizer, rest, is_thinned
):
    folder = random_model(random.Random(0), CONFIGS[0], tokenizer, tmp_path, vocab_size=1600)
    model = models.borrow(folder, "cpu")
    layers, products = model.kernels.layers(model.network, "float32"), []
    product = layers.head_product
    layers.head_product = lambda *given, **named: products.append(1) or product(*given, **named)
    gradient = torch.full((3, 1600), rest, dtype=torch.float32)
    gradient[0, 7], gradient[0, 900], gradient[1, 5], gradient[2] = 1, -1, 0.5, 0
    expected = gradient @ model.network.lm_head.weight.float()
    torch.testing.assert_close(layers.head_gradient(gradient), expected)
    assert bool(products) != is_thinned


def test_memory_is_handed_out_again_only_once_nothing_refers_to_it():
    pool, shape = buffers.Buffers(), (buffers.SMALLEST,)
    view = pool.empty(shape, torch.float32)[:1].view(1, 1)
    address, other = view.data_ptr(), pool.empty(shape, torch.float32)
    assert other.data_ptr() != address
    view.fill_(7)
    del view
    assert pool.empty(shape, torch.float32)[0] == 7


def test_a_large_spare_is_let_go_before_a_larger_buffer_is_made():
    pool = buffers.Buffers()
    pool.empty((buffers.LARGE,), torch.uint8)[0] = 7
    assert pool.empty((buffers.LARGE,), torch.uint8)[0] == 7
    larger = pool.empty((4 * buffers.LARGE,), torch.uint8)
    assert pool.empty((buffers.LARGE,), torch.uint8)[0] == 0 == larger[0]


def test_threads_give_the_same_gradient_to_the_bit_every_time(tiny_models, threads):
    threads(3)
    model = models.borrow(tiny_models["16-bit"], "cpu")
    adapter = lora.Adapter(model, lora.linear_layers(model), 4, 8)
    naive.disturb(adapter)
    samples, found = [sft.sample(*each) for each in random_examples(random.Random(0))], set()
    for _ in range(5):
        model.network.zero_grad()
        sft.accumulate(model.forward(), samples)
        found.add(b"".join(each.grad.numpy().tobytes() for each in adapter.weights.values()))
    assert len(found) == 1


@pytest.mark.parametrize("target", ["q_proj", "k_proj", "v_proj", "gate_proj"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_noticed(tmp_path, tokenizer, arithmetic, target, value):
    folder = random_model(random.Random(0), CONFIGS[0], tokenizer, tmp_path)
    model = models.borrow(folder, "cpu", arithmetic=arithmetic)
    adapter = lora.Adapter(model, lora.matching(model, [target]), 4, 8)
    list(adapter.weights.values())[-1].data[0] = value
    with pytest.raises(Diverged):
        generate(model.forward(), [Generation((5, 6, 7), 1)], ())


@pytest.mark.parametrize("change", [{"intermediate_size": 40}, {"hidden_act": "gelu"}], ids=str)
def test_a_model_that_the_kernels_cannot_run_is_left_to_pytorch(tmp_path, tokenizer, change):
    folder = random_model(random.Random(0), CONFIGS[0], tokenizer, tmp_path, **change)
    model = models.borrow(folder, "cpu", arithmetic="auto")
    assert isinstance(model.kernels, TorchKernels)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_pytorch_does_the_work_and_a_warning_says_why(
    tiny_models, tmp_path, monkeypatch, compiler
):
    def features():
        return models.load(tiny_models["16-bit"], "cpu", pack=True).forward().last([(5, 6, 7)])

    expected = features()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    with structlog.testing.capture_logs() as logs:
        torch.testing.assert_close(features(), expected)
    assert ["Install g++" in each["event"] for each in logs] == [True]
    assert not any((tmp_path / "aitai/kernels").iterdir())
