"""The tools with which the agent tries its job, a script and the base model before it submits."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aitai.clock import time_limit
from aitai.episode.tools import NUMBER, TEXT, InvalidJob
from aitai.errors import JobError, printable, suggest
from aitai.hookspecs import hookimpl
from aitai.job import pace
from aitai.job.files import write_job
from aitai.types.backend import GenerateRequest
from aitai.types.policy import Message, Tool
from aitai.types.sandbox import SandboxExecutor, SandboxLimits
from aitai.types.tools import ExtraTool, ToolRequest

SCRIPT_SECONDS, SAMPLED_PROMPTS, SHOWN_CHARACTERS = 10, 8, 4000
WALL_SECONDS, PRINTED_BYTES = 6 * SCRIPT_SECONDS, 1 << 20
CHARACTERS_A_TOKEN = 6
LAUNCHER = """\
import linecache, os, sys, traceback
os.dup2(1, 2)
sys.stdout.reconfigure(line_buffering=True)
sys.path.append(os.getcwd())
source = {source!r}
linecache.cache["script.py"] = (len(source), None, source.splitlines(True), "script.py")
try:
    exec(compile(source, "script.py", "exec"), dict(__name__="__main__", __file__="script.py"))
except Exception as error:
    traceback.print_exception(type(error), error, error.__traceback__.tb_next)
    sys.exit(1)
"""

VALIDATE = Tool(
    "validate",
    "Check the job as a submission is checked, with no penalty.",
    {"type": "object", "properties": {}, "required": []},
)
RUN_SCRIPT = Tool(
    "run_script",
    f"Run Python for up to {SCRIPT_SECONDS} seconds in the job's sandbox, where it can read "
    "the job's files and write none, and show what it prints.",
    {"type": "object", "properties": {"code": TEXT}, "required": ["code"]},
)
SAMPLE_MODEL = Tool(
    "sample_model",
    f"Show an untrained model's replies to up to {SAMPLED_PROMPTS} prompts, asked as the "
    "test asks. The default model is the task's first.",
    {
        "type": "object",
        "properties": {"prompts": {"type": "array", "items": TEXT}, "model": TEXT},
        "required": ["prompts"],
    },
)
SAMPLE_ANY_MODEL = Tool(
    SAMPLE_MODEL.name,
    f"{SAMPLE_MODEL.description} Give `experiment` to ask the model that one trained.",
    {
        **SAMPLE_MODEL.parameters,
        "properties": {**SAMPLE_MODEL.parameters["properties"], "experiment": NUMBER},
    },
)


@hookimpl
def aitai_tools(settings: Mapping[str, Any]) -> list[ExtraTool]:
    sample = SAMPLE_ANY_MODEL if settings["episode.experiments"] > 1 else SAMPLE_MODEL
    return [
        ExtraTool(VALIDATE, settings["episode.validations"], _validate),
        ExtraTool(RUN_SCRIPT, settings["episode.scripts"], _run_script),
        ExtraTool(sample, settings["episode.samples"], _sample_model, _generation),
    ]


async def _validate(request: ToolRequest) -> str:
    job = await request.validate(request.files)
    if isinstance(job, list):
        raise InvalidJob(job)
    verdict = f"The job is valid, and not yet submitted. {pace.forecast(job, request.task.limits)}"
    return "\n".join([verdict.strip(), *job.warnings])


async def _run_script(request: ToolRequest) -> str:
    with tempfile.TemporaryDirectory(prefix="aitai-script-") as scratch:
        program, folder = Path(scratch, "launch.py"), Path(scratch, "job")
        write_job(folder, request.files)
        program.write_text(LAUNCHER.format(source=request.arguments["code"]), "utf-8")
        # An executor may run it as another user.
        program.chmod(0o644)
        printed, status = await _run(request.sandbox, program, folder)
    text = printable(printed.decode(errors="replace").replace(str(folder), ".").expandtabs())
    if len(text) > SHOWN_CHARACTERS:
        text = f"{text[: SHOWN_CHARACTERS // 2]}\n[...]\n{text[-SHOWN_CHARACTERS // 2 :]}"
    if status == 0:
        return text or "The script printed nothing."
    if status is not None and 0 < status < 128:
        raise JobError(f"The script ended with status {status}.\n{text}")
    raise JobError(f"The script was stopped: it ran too long or printed too much.\n{text}")


async def _run(sandbox: SandboxExecutor, program: Path, folder: Path) -> tuple[bytes, int | None]:
    printed = b""
    async with sandbox.start(program, folder, SandboxLimits(seconds=SCRIPT_SECONDS)) as process:
        assert process.stdin and process.stdout
        process.stdin.close()
        with contextlib.suppress(TimeoutError):
            async with time_limit(WALL_SECONDS):
                while chunk := await process.stdout.read(1 << 16):
                    if len(printed := printed + chunk) > PRINTED_BYTES:
                        return printed, None
                return printed, await process.wait()
    return printed, None


def _generation(request: ToolRequest) -> GenerateRequest:
    """Checks the arguments of `sample_model`."""
    task, limits = request.task, request.task.limits
    prompts, model = request.arguments["prompts"], request.arguments.get("model")
    if model and model not in limits.models:
        raise JobError(f"This task has no such model. {suggest(model, limits.models)}")
    longest = CHARACTERS_A_TOKEN * limits.seq_len
    texts = [each for each in prompts if isinstance(each, str) and 0 < len(each) <= longest]
    if not 0 < len(texts) == len(prompts) <= SAMPLED_PROMPTS:
        raise JobError(f"Give 1 to {SAMPLED_PROMPTS} prompts of 1 to {longest} characters.")
    adapter = None
    if (number := request.arguments.get("experiment")) is not None:
        if number not in request.trained:
            known = ", ".join(map(str, request.trained)) or "none yet"
            raise JobError(f"That experiment gave no model. Those that did: {known}.")
        model, adapter = request.trained[number]
    return GenerateRequest(
        episode=request.episode,
        model=model or limits.models[0],
        adapter=adapter,
        chats=tuple((Message("user", each),) for each in texts),
        lead_in=task.lead_in,
        max_tokens=task.reply_tokens,
        by_agent=True,
    )


async def _sample_model(request: ToolRequest) -> str:
    replies = await request.backend.generate(_generation(request))
    return "\n".join(f"{number}: {reply!r}" for number, reply in enumerate(replies, 1))
