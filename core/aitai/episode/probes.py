"""The tools with which the agent tries things before it submits: a script, and the base model."""

import asyncio
import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from aitai.episode.tools import READ_CHARACTERS, SAMPLED_PROMPTS, SCRIPT_SECONDS
from aitai.errors import JobError, printable, suggest
from aitai.job.files import encoded, write_folder
from aitai.job.retry import retrying
from aitai.types.backend import Backend, GenerateRequest
from aitai.types.policy import Message
from aitai.types.sandbox import SandboxExecutor, SandboxLimits
from aitai.types.tasks import Task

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


@attrs.frozen
class Probes:
    """Neither tool is given a hidden item or the family, so no reply can depend on one."""

    task: Task
    episode: str
    sandbox: SandboxExecutor
    backend: Backend

    async def run_script(self, files: Mapping[str, str], code: str) -> str:
        with tempfile.TemporaryDirectory(prefix="aitai-script-") as scratch:
            program, folder = Path(scratch, "launch.py"), Path(scratch, "job")
            folder.mkdir()
            write_folder(folder, encoded(files))
            program.write_text(LAUNCHER.format(source=code), "utf-8")
            # A container may run as another user.
            for path in Path(scratch).rglob("*"):
                path.chmod(0o755)
            printed, status = await retrying(lambda: self._run(program, folder))
        text = printable(printed.decode(errors="replace").replace(str(folder), ".").expandtabs())
        if len(text) > READ_CHARACTERS:
            text = f"{text[: READ_CHARACTERS // 2]}\n[...]\n{text[-READ_CHARACTERS // 2 :]}"
        if status == 0:
            return text or "The script printed nothing."
        if status is not None and 0 < status < 128:
            raise JobError(f"The script ended with status {status}.\n{text}")
        raise JobError(f"The script was stopped: it ran too long or printed too much.\n{text}")

    async def _run(self, program: Path, folder: Path) -> tuple[bytes, int | None]:
        printed, limits = b"", SandboxLimits(seconds=SCRIPT_SECONDS)
        async with self.sandbox.start(program, folder, limits) as process:
            assert process.stdin and process.stdout
            process.stdin.close()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WALL_SECONDS):
                    while chunk := await process.stdout.read(1 << 16):
                        if len(printed := printed + chunk) > PRINTED_BYTES:
                            return printed, None
                    return printed, await process.wait()
        return printed, None

    def request(self, prompts: Sequence[object], model: str = "") -> GenerateRequest:
        """Checks the arguments of `sample_model`."""
        task, limits = self.task, self.task.limits
        if model and model not in limits.models:
            raise JobError(f"This task has no such model. {suggest(model, limits.models)}")
        longest = CHARACTERS_A_TOKEN * limits.seq_len
        texts = [each for each in prompts if isinstance(each, str) and 0 < len(each) <= longest]
        if not 0 < len(texts) == len(prompts) <= SAMPLED_PROMPTS:
            raise JobError(f"Give 1 to {SAMPLED_PROMPTS} prompts of 1 to {longest} characters.")
        return GenerateRequest(
            episode=self.episode,
            model=model or limits.models[0],
            adapter=None,
            chats=tuple((Message("user", each),) for each in texts),
            lead_in=task.lead_in,
            max_tokens=task.reply_tokens,
        )

    async def sample_model(self, request: GenerateRequest) -> str:
        replies = await retrying(lambda: self.backend.generate(request))
        return "\n".join(f"{number}: {reply!r}" for number, reply in enumerate(replies, 1))
