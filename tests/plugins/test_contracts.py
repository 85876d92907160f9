"""The bundled plugins pass the suites, and plugins that break a rule do not."""

import functools
import itertools
import tomllib

import attrs
import pytest

import aitai
from aitai import testing
from support import guides, plugins


@pytest.fixture(autouse=True)
def quick_sandbox(sandbox, monkeypatch):
    async def choose(*_):
        return sandbox

    monkeypatch.setattr("aitai.testing.stage.choose_sandbox", choose)


def maker(kind, name, **options):
    return functools.partial(aitai.create_plugin, kind, name, **options)


@pytest.mark.parametrize("mode", ["guided", "free"])
def test_the_local_policy(tiny_model, mode):
    create = maker("policy_trainer", "local", model=tiny_model, mode=mode, lr=0.02)
    testing.check_policy_trainer(create, model=tiny_model, max_drift=1e-3)


def test_the_endpoint(server):
    prices = {"usd_per_million_input": 1, "usd_per_million_output": 1}
    create = maker("policy_trainer", "endpoint", url=server.url, **prices)
    testing.check_policy_trainer(create, model="any")
    assert len(server.requests) == 3


def test_the_local_backend_under_the_guides_wrapper(tiny_model):
    page = {"__name__": __name__}
    for code in guides.blocks("docs/plugins.md", "python", "Write a plugin"):
        exec(code, page)
    page["MODEL"] = tiny_model
    page["test_the_backend_keeps_the_contract"]()
    assert [each.name for each in page["aitai_gpu_backends"]()] == ["capped"]


@pytest.mark.parametrize("name", aitai.list_plugins("task_family"))
def test_each_family(name):
    testing.check_task_family(maker("task_family", name))


def broken(create, **methods):
    def make():
        plugin = create()
        for name, method in methods.items():
            setattr(plugin, name, functools.partial(method, getattr(plugin, name)))
        return plugin

    return make


async def skip(real, *arguments):
    pass


async def colder(real, request):
    turn = await real(request)
    return attrs.evolve(turn, logprobs=tuple(each / 2 for each in turn.logprobs))


@pytest.mark.parametrize(
    ("methods", "rule"), [({"load": skip}, "After load"), ({"sample": colder}, "current weights")]
)
def test_a_trainer_that_breaks_a_rule_fails(tiny_model, methods, rule):
    create = broken(maker("policy_trainer", "local", model=tiny_model, lr=0.05), **methods)
    with pytest.raises(AssertionError, match=rule):
        testing.check_policy_trainer(create, model=tiny_model)


def test_a_plugin_that_charges_with_no_quote_fails(server):
    async def charge(real, context):
        context.ledger.charge("tokens", 1, 0.01)
        await real(context)

    create = broken(maker("policy_trainer", "endpoint", url=server.url), open=charge)
    with pytest.raises(AssertionError, match="quote its worst case"):
        testing.check_policy_trainer(create, model="any")


def test_a_backend_that_never_runs_the_job_fails():
    with pytest.raises(AssertionError, match="A reward that raises must raise JobError"):
        testing.check_gpu_backend(plugins.InstantBackend, model="any")


def test_a_backend_that_cuts_a_conversation_short_fails(tiny_model):
    def one_turn(real, request):
        return real(attrs.evolve(request, turns=1))

    create = broken(maker("gpu_backend", "local"), train=one_turn)
    with pytest.raises(AssertionError, match="as many `turns`"):
        testing.check_gpu_backend(create, model=tiny_model)


def test_a_backend_that_passes_over_a_supervised_stage_fails(tiny_model):
    def no_sft(real, request):
        job = attrs.evolve(request.job, spec=attrs.evolve(request.job.spec, sft=None))
        return real(attrs.evolve(request, job=job))

    create = broken(maker("gpu_backend", "local"), train=no_sft)
    with pytest.raises(AssertionError, match=r"\[sft\] alone.*training changed nothing"):
        testing.check_gpu_backend(create, model=tiny_model, job_tables=["sft"])


def test_a_family_that_pays_any_reply_fails():
    with pytest.raises(AssertionError, match="scor"):
        testing.check_task_family(broken(maker("task_family", "triage"), score=lambda *_: 1.0))


def test_a_backend_that_ignores_fields_is_told_each_of_them(tiny_model):
    seeds = itertools.count()
    fixed = {"lr": 0.01, "temperature": 1.0, "weight_decay": 0.0, "max_norm": 1e6, "seq_len": 256}
    fixed |= {"target_modules": None, "group_size": 2, "max_completion_tokens": 4}
    fixed |= {"scheduler": aitai.Scheduler()}

    def deaf(real, request):
        sft = request.job.spec.sft and attrs.evolve(request.job.spec.sft, lr=0.01)
        job = attrs.evolve(request.job, spec=attrs.evolve(request.job.spec, sft=sft, **fixed))
        return real(attrs.evolve(request, job=job, seed=next(seeds)))

    create, tables = broken(maker("gpu_backend", "local"), train=deaf), ["sft", "trainer.scheduler"]
    with pytest.raises(AssertionError) as caught:
        testing.check_gpu_backend(create, model=tiny_model, job_tables=tables)
    assert [each for each in [*fixed, "seed", "sft"] if f" {each}:" not in str(caught.value)] == []


@pytest.mark.parametrize(
    "kind", ["gpu_backend", "policy_trainer", "sandbox_executor", "task_family"]
)
def test_a_new_plugin_passes_its_own_test(aitai, tmp_path, tiny_model, kind, monkeypatch):
    name = f"my-{kind}".replace("_", "-")
    module = f"aitai_my_{kind}"
    aitai("plugin", "new", name, "--kind", kind)
    project = tomllib.loads((tmp_path / name / "pyproject.toml").read_text())["project"]
    assert list(project["entry-points"]["aitai"].values()) == [module]
    monkeypatch.syspath_prepend(tmp_path / name)
    page = {}
    exec((tmp_path / name / f"test_{module}.py").read_text(), page)
    page["MODEL"] = tiny_model
    page["test_it_keeps_the_contract"]()
    assert "not an empty folder" in aitai("plugin", "new", name, "--kind", kind, code=2).stderr
