import tomllib

import attrs
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from aitai import ConfigError, JobSpec, Limits, Scheduler, SftSpec, load_setup
from aitai.job.spec import read_spec
from support.plugins import job_keys

FIELDS = {
    key: field for key, field in job_keys().items() if "sft." not in key and "scheduler" not in key
}
LIMITS = Limits(models=("small", "large"))
JOB = """\
max_steps = 40
seq_len = 256

[model]
name = "small"

[trainer.optim]
lr = 1e-3

[orchestrator]
batch_size = 128
group_size = 16
train.sampling.max_completion_tokens = 4
"""


def problems(text):
    return [str(each) for each in read_spec(text.encode(), LIMITS)]


def test_a_job_is_read_with_the_defaults_of_prime_rl():
    spec = read_spec(JOB.encode(), LIMITS)
    assert (spec.model, spec.max_steps, spec.lr, spec.rank, spec.alpha) == (
        "small",
        40,
        1e-3,
        16,
        32,
    )
    assert read_spec(JOB.replace("\n", "\r\n").encode("utf-8-sig"), LIMITS) == spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_steps = 40", "max_steps = 61", "job.toml:1: max_steps must be from 1 to 60"),
        ('"small"', '"other"', "job.toml:5: model.name must be small or large"),
        ("lr = 1e-3", "lr = nan", "job.toml:8: trainer.optim.lr must be a number"),
        ("lr = 1e-3", "lrr = 1", "job.toml:8: A job may not set trainer.optim.lrr"),
        ("group_size = 16", "group_size = 5", "job.toml:11: orchestrator.batch_size (128) must be"),
        ("seq_len = 256", "", "job.toml: seq_len is missing"),
        ("seq_len = 256", "seq_len = 256\nlr = 1", "Did you mean trainer.optim.lr?"),
        ("[model]", "[model", "job.toml:4: This is not valid TOML"),
        ("lr = 1e-3", "lr =\u00a01e-3", "The line has a no-break space"),
        ('"small"', "\u201csmall\u201d", "The line has a left double quotation mark"),
    ],
)
def test_a_fault_is_given_with_its_line(old, new, message):
    [problem] = problems(JOB.replace(old, new))
    assert message in problem


@pytest.mark.parametrize(
    "line",
    [
        'trainer.loss.import_path = "os.system"',
        "tokenizer.trust_remote_code = true",
        'tokenizer.chat_template = "{{ answer }}"',
        'env_vars.PATH = "."',
        'slurm.job_name = "x"',
        'output_dir = "/"',
        "clean_output_dir = true",
        '"trainer.optim.lr" = 1e-3',
        "wandb = {}",
    ],
)
def test_a_key_off_the_list_is_refused_not_ignored(line):
    [problem] = problems(f"{line}\n{JOB}")
    assert problem.startswith("job.toml:1: A job may not set")


SFT = "[sft]\nmax_steps = 20\ndata.batch_size = 8\n"
ALONE = f'seq_len = 64\nmodel.name = "small"\n{SFT}'


def test_a_supervised_stage_stands_before_rl_or_alone():
    both, alone = (read_spec(each.encode(), LIMITS) for each in (JOB + SFT, ALONE))
    assert both.sft == alone.sft == SftSpec(max_steps=20, batch_size=8)
    assert (both.max_steps, alone.max_steps) == (40, 0)
    assert read_spec((JOB.replace("= 40", "= 0") + SFT).encode(), LIMITS).max_steps == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + SFT.replace("20", "21"), "sft.max_steps and max_steps may be 60 in all, not 61"),
        (ALONE.replace("= 8", "= 257"), "job.toml:5: sft.data.batch_size must be from 1 to 256"),
        (ALONE.replace("data.batch_size = 8", ""), "sft.data.batch_size is missing"),
        (ALONE + "lr = 1", "Did you mean sft.optim.lr?"),
        ("trainer.optim.lr = 1\n" + ALONE, "trainer.optim.lr is for RL"),
        (ALONE + "scheduler.type = 'step'", "must be 'constant' or 'linear' or 'cosine'"),
        (ALONE + "scheduler.warmup_steps = 2", "A constant schedule has no"),
        (ALONE + "scheduler = {type = 'linear', decay_steps = 11}", "needs 21 steps"),
        (JOB + "[trainer.scheduler]\ntype = 'cosine'\nmin_lr = 0.1", "above its stage's lr"),
    ],
)
def test_a_fault_in_a_stage_or_a_schedule_is_named(text, message):
    [problem] = problems(text)
    assert message in problem


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        (Scheduler(), [4, 4, 4, 4, 4, 4]),
        (Scheduler(type="linear", warmup_steps=2, decay_steps=3), [0, 2, 4, 4, 2, 0]),
        (Scheduler(type="cosine", warmup_steps=3, min_lr=1), [1, 2, 3, 4, 3.25, 1.75]),
    ],
)
def test_a_schedule_warms_up_and_decays(scheduler, rates):
    assert [scheduler.rate(4, step, 6) for step in range(6)] == pytest.approx(rates)


VALUES = st.recursive(
    st.booleans() | st.integers(-2, 300) | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
)


@given(
    st.dictionaries(
        st.sampled_from([*FIELDS, "model", "trainer.model", "other"]), VALUES, max_size=2
    )
)
def test_whatever_is_set_a_job_is_refused_or_honoured_within_the_limits(changes):
    table = tomllib.loads(JOB)
    for key, value in sorted(changes.items(), reverse=True):
        *parents, name = key.split(".")
        inner = table
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[name] = value
    spec = read_spec(tomli_w.dumps(table).encode(), LIMITS)
    if not isinstance(spec, JobSpec):
        assert spec and all(each.file == "job.toml" for each in spec)
        return
    assert "other" not in changes and spec.model in LIMITS.models
    for key, field in FIELDS.items():
        value = attrs.asdict(spec)[field.name]
        if isinstance(value, int | float):
            low, high = field.metadata["low"], field.metadata["high"]
            high = getattr(LIMITS, high) if isinstance(high, str) else high
            assert low <= value <= high and value == changes.get(key, value)


@given(st.binary(max_size=60), st.integers(0, len(JOB)))
def test_no_bytes_make_the_reader_raise(noise, place):
    result = read_spec(JOB[:place].encode() + noise + JOB[place:].encode(), LIMITS)
    assert isinstance(result, JobSpec) or all(each.message for each in result)


def test_a_run_can_keep_its_jobs_to_rl():
    def limits(stages):
        return load_setup(settings={"tasks.stages": stages}).task("triage", 0).task.limits

    assert "sft" in limits(["sft", "rl"]).job_tables
    assert limits(["rl"]).job_tables == ("trainer.scheduler",)
    with pytest.raises(ConfigError, match='Add "rl"'):
        limits(["sft"])
