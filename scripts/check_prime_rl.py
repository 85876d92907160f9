"""Checks aitai's prime-rl runner against a prime-rl checkout. It needs no GPU.

    python scripts/check_prime_rl.py CHECKOUT [--python PYTHON] [JOB ...]

For the reference job of every family at both levels, or for each JOB folder given:

1. the job loads and scores in the jail, with the verifiers of PYTHON;
2. the checkout's `RLConfig` accepts the generated config, every value of the job reaches the part
   of prime-rl that uses it, and the parts accept their own configs;
3. one rollout, of two turns where the task allows them, passes through verifiers' environment, the
   bridge and the renderer to a canned engine. That must be sent the tokens that evaluation would
   send, only its replies may bear a loss, and the rollout must come back with its reward.

PYTHON is prime-rl's own (by default CHECKOUT/.venv/bin/python), or any Python 3.12 that has the
verifiers, renderers and transformers which the checkout pins. docs/gpus.md shows how to make one.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Only its tokenizer is read. Each job's config is also checked under its own model's name.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = [f"model.layers.{n}.self_attn.{part}_proj" for n in range(30) for part in "qkvo"]
LAYERS += [
    f"model.layers.{n}.mlp.{part}_proj" for n in range(30) for part in ("gate", "up", "down")
]


def collect(folders, scratch):
    """Runs in aitai's Python. Each job is described as a machine would be told it."""
    import attrs

    from aitai import Limits
    from aitai.job.spec import read_spec
    from aitai.registry import installed

    found = [(folder, "The answer is", 1) for folder in folders]
    for name in () if folders else installed().entries["task_family"]:
        family = installed().create("task_family", name)
        for level in ("small", "full"):
            task, folder = family.task(0, level), scratch / f"{name}-{level}"
            for file, text in {**task.files, **family.reference_job(task)}.items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_text(text, "utf-8")
            found.append((folder, task.lead_in, task.limits.turns))
    for folder, lead_in, turns in found:
        text = (folder / "job.toml").read_bytes()
        sizes = ("max_steps", "batch_size", "seq_len", "max_completion_tokens", "seconds")
        model = tomllib.loads(text.decode())["model"]["name"]
        limits = Limits(models=(model,), lora_rank=512, **dict.fromkeys(sizes, 10**6))
        if isinstance(spec := read_spec(text, limits), list):
            sys.exit(f"{folder}: {spec[0]}")
        yield {
            "folder": str(folder),
            "spec": attrs.asdict(spec),
            "lead_in": lead_in,
            "turns": turns,
        }


def expect(what, found, wanted):
    if found != wanted:
        raise ValueError(f"{what}: {found!r}, not {wanted!r}")


def resolve(table, spec):
    """Split the config as prime-rl's launcher does, and parse each part as its program does."""
    import tomli_w
    from onboard import config
    from prime_rl.configs.env_server import EnvServerConfig
    from prime_rl.configs.inference import InferenceConfig
    from prime_rl.configs.rl import RLConfig
    from prime_rl.utils.config import to_toml_dict

    def parse(kind, table):
        return kind.model_validate(tomllib.loads(tomli_w.dumps(table)))

    whole = parse(RLConfig, table)
    trainer = parse(type(whole.trainer), to_toml_dict(whole.trainer))
    orchestrator = parse(type(whole.orchestrator), to_toml_dict(whole.orchestrator))
    [source] = orchestrator.train.source
    lora, optim = trainer.model.lora, trainer.optim
    used = {
        "model": {trainer.model.name, orchestrator.model.name},
        "max_steps": {trainer.max_steps, orchestrator.max_steps},
        "seq_len": {trainer.model.seq_len, orchestrator.seq_len},
        "rank": {lora.rank, orchestrator.model.lora.rank},
        "alpha": {lora.alpha, orchestrator.model.lora.alpha},
        "batch_size": {orchestrator.batch_size},
        "group_size": {source.group_size},
        "temperature": {source.sampling.temperature},
        "max_completion_tokens": {source.sampling.max_completion_tokens},
        **{name: {getattr(optim, name)} for name in ("lr", "weight_decay", "max_norm")},
    }
    for name, values in used.items():
        expect(name, values, {getattr(spec, name)})
    expect("compile", trainer.model.compile, None)
    expect("filters", orchestrator.post_batch_filters, [])
    expect("orchestrator's folder", orchestrator.output_dir, trainer.output_dir / "run_default")
    sizes = {"port": 8000, "length": 8192, "rank": 64, "seed": 0, "shared_gpu": True}
    inference = parse(InferenceConfig, config.inference(spec.model, **sizes))
    expect("router", (inference.router, inference.to_vllm().enable_lora), (None, True))
    return orchestrator, parse(EnvServerConfig, {"env": to_toml_dict(source)["env"]}).env


async def roll_out(orchestrator, environment, model, reply):
    """Returns the trace of the first task, and the tokens that went in and out at each turn."""
    import verifiers.v1 as vf
    from aiohttp import web
    from aiohttp.test_utils import TestServer
    from verifiers.v1.clients import ModelContext
    from verifiers.v1.configs.client import TrainClientConfig
    from verifiers.v1.utils.loaders import load_environment

    sent = []

    async def generate(request):
        tokens = [*model.tokenizer.encode(reply()), model.tokenizer.eos_token_id]
        sent.append(((await request.json())["token_ids"], tokens))
        logprobs = {"content": [{"token": f"token_id:{n}", "logprob": -1.0} for n in tokens]}
        choice = {"token_ids": tokens, "logprobs": logprobs, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})

    engine, env = web.Application(), load_environment(environment)
    engine.router.add_post("/inference/v1/generate", generate)
    async with TestServer(engine) as server, env.serving():
        client = TrainClientConfig(
            base_url=str(server.make_url("/v1")),
            api_key_var="VLLM_API_KEY",
            renderer=orchestrator.renderer,
            renderer_model_name=TOKENIZER,
        )
        sampling = vf.SamplingConfig(**orchestrator.train.source[0].sampling.to_sampling_args())
        [slot] = env.slots(env.taskset.load()[0])
        episode = await env.run_slot(
            slot, ModelContext(model="m", client=client, sampling=sampling)
        )
    expect("error", episode.last_error or episode.traces[0].last_error, None)
    return episode.traces[0], sent


def first_move(files, task, job):
    """For a bundled family of several turns: a reply that earns a second one."""
    if job["turns"] > 1:
        move = next(iter(json.loads(files["train.jsonl"].splitlines()[task])["state"]))
        call = json.dumps({"name": "lookup", "arguments": {"name": move}})
        yield f"<tool_call>{call}</tool_call>" if b"vf.Toolset" in files["taskset.py"] else move


async def check(job, model, scratch):
    from onboard import config, jobcode
    from onboard.protocol import Spec
    from onboard.relay import Relay

    folder, spec, lead_in = Path(job["folder"]), Spec(**job["spec"]), job["lead_in"]
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    async with jobcode.running(files, seed=0) as code:
        layers = await code.matching(LAYERS, spec.target_modules or ["layers"])
        chats = await code.chats()
        relay = Relay(code, chats, model, spec, lead_in, job["turns"], seed=0)
        task = relay._order[0]
        replies = [*first_move(files, task, job), *["billing"] * job["turns"]]
        async with await relay.listen(scratch):
            table = config.training(
                spec,
                layers=layers,
                template_arguments=model.template_arguments(lead_in),
                adapter_name="adapter",
                output=scratch / "output",
                inference_port=8000,
                environment_port=5000,
            )
            trace, sent = await roll_out(*resolve(table, spec), model, iter(replies).__next__)
        [(chat, reward)] = relay.latest
        turns = [i for i in range(len(chats[task]), len(chat)) if chat[i]["role"] == "assistant"]
        expect("turns", len(sent), min(job["turns"], 2))
        expect("prompts", [p for p, _ in sent], [model.encode(chat[:i], lead_in) for i in turns])
        expect(
            "lead-in", model.tokenizer.decode(sent[0][0]).endswith(f"assistant\n{lead_in}"), True
        )
        expect("reward", trace.reward, reward)
        trained = [
            token
            for branch in trace.branches
            for token, sampled in zip(branch.token_ids, branch.sampled_mask, strict=True)
            if sampled
        ]
        expect("trained tokens", trained, [token for _, reply in sent for token in reply])
    return f"{len(chats)} tasks, {len(sent)} turns"


def check_all(jobs, scratch):
    """Runs in prime-rl's Python."""
    import importlib.metadata
    import warnings

    import transformers
    from onboard import jobcode, models

    warnings.filterwarnings("ignore", "LoRA is enabled, but inference is not configured")
    # This Python may lie where no other user can read it. The jail's filter applies all the same.
    jobcode.USER = os.getuid()
    model = models.Model(TOKENIZER, transformers.AutoTokenizer.from_pretrained(TOKENIZER), {}, 8192)
    failed = 0
    for job in jobs:
        try:
            outcome = f"ok, {asyncio.run(check(job, model, scratch))}"
        except Exception as error:
            failed, outcome = failed + 1, f"FAILED: {getattr(error, 'message', error)}"
        sys.stdout.write(f"{Path(job['folder']).name}: {outcome}\n")
    version = importlib.metadata.version("verifiers")
    sys.stdout.write(f"{len(jobs) - failed} of {len(jobs)} jobs pass, with verifiers {version}.\n")
    return int(bool(failed) or not jobs)


def main():
    if scratch := os.environ.get("AITAI_CHECK_SCRATCH"):
        return check_all(json.load(sys.stdin), Path(scratch))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("jobs", type=Path, nargs="*", metavar="JOB")
    parser.add_argument("--python", type=Path)
    arguments = parser.parse_intermixed_args()
    configs = arguments.checkout.resolve() / "packages" / "prime-rl-configs" / "src"
    python = arguments.python or arguments.checkout / ".venv" / "bin" / "python"
    for path in (configs, python, *(job / "job.toml" for job in arguments.jobs)):
        if not path.exists():
            parser.error(f"There is no {path}.")
    with tempfile.TemporaryDirectory() as scratch:
        onboard = shutil.copytree(ROOT / "plugins/aitai_runpod/onboard", Path(scratch, "onboard"))
        shutil.copy(ROOT / "core/aitai/job/rollouts.py", onboard)
        jobs = json.dumps(list(collect(arguments.jobs, Path(scratch))))
        paths = {"AITAI_CHECK_SCRATCH": scratch, "PYTHONPATH": f"{configs}:{scratch}"}
        command = [python, "-B", __file__]
        return subprocess.run(command, input=jobs, text=True, env=os.environ | paths).returncode


if __name__ == "__main__":
    sys.exit(main())
