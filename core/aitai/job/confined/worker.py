"""Runs in the sandbox: loads a job's taskset with verifiers, and scores replies.

It imports nothing of aitai. Job code shares its interpreter and can rewrite all of it, so the
checks here exist to give good messages. Those that protect the trainer are in channel.py.

A frame is four bytes of length, then JSON.
"""

import asyncio
import contextlib
import gc
import importlib
import inspect
import json
import os
import random
import re
import reprlib
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, BinaryIO

FOLDER = Path.cwd()
TICK_SECONDS = 0.1
OLD_NAMES = re.compile(
    r"\b(SingleTurnEnv|MultiTurnEnv|ToolEnv|Rubric|XMLParser|ThinkParser|load_environment)\b"
)
V1_FORM = """Write taskset.py in this form:

import verifiers.v1 as vf

__all__ = ["MyTaskset"]

class Row(vf.TaskData):
    answer: str

class MyTask(vf.Task[Row]):
    @vf.reward
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.answer)

class MyTaskset(vf.Taskset[MyTask, vf.TasksetConfig]):
    def load(self) -> list[MyTask]:
        return [MyTask(Row(prompt="2+2?", answer="4"), self.config.task)]"""
NO_RUNTIME = "Remove it: a job has no judges, harness or runtime of its own."
CONFINED = "Job code may read its own folder, but has no writing, network, processes or threads."


# rollouts.py. A sandbox is given one file, so this one comes with the first request.
rollouts: Any = ModuleType("rollouts")


class Placeholder(type):
    """A class that can be called, subclassed, caught or annotated with, as can its attributes."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return Placeholder(name, (Exception,), {"__init__": lambda *_, **__: None})

    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "any"}


class Skip:
    """An importer that gives placeholders for some libraries."""

    def __init__(self, libraries: Sequence[str]) -> None:
        self.libraries = libraries

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        skipped = name.partition(".")[0] in self.libraries
        return ModuleSpec(name, loader, is_package=True) if skipped else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = Placeholder(module.__name__, (), {}).__getattr__


def forget(libraries: Sequence[str]) -> None:
    for name in [each for each in sys.modules if each.partition(".")[0] in libraries]:
        del sys.modules[name]


def import_verifiers() -> ModuleType:
    """Most of the import goes on clients of services, which a sandbox could never reach.

    verifiers gets placeholders for those. A job that imports one itself gets the real thing.
    This saves about five seconds of CPU in each sandbox, or a third of a default run.
    """
    libraries = ["aiohttp", "anthropic", "httpx", "openai", "prime_sandboxes", "renderers"]
    sources = [each.read_bytes() for each in FOLDER.rglob("*.py") if each.is_file()]
    if not any(b"verify_boxed_math_answer" in each for each in sources):
        libraries.append("math_verify")
    skip: Any = Skip(libraries)
    sys.meta_path.insert(0, skip)
    try:
        importlib.import_module("verifiers.v1")
    except Exception:
        # Another release may need more of them. It still works, only slower.
        forget(["verifiers"])
    sys.meta_path.remove(skip)
    forget(libraries)
    return importlib.import_module("verifiers.v1")


class JobHost:
    def __init__(self) -> None:
        self.vf: Any = import_verifiers()
        self.numpy_random: Any = importlib.import_module("numpy.random")
        self.loop = asyncio.new_event_loop()
        self.loaded: Any = None
        self.files_opened: set[str] = set()
        self.given = ""
        """The prompt and the reply on which the job's code raised."""

    def load(
        self, source: str, seed: int, rows: int, longest: int, characters: int, largest: float
    ) -> list[Any]:
        """Stops just past a limit, for the channel to refuse."""
        exec(compile(source, "rollouts.py", "exec"), vars(rollouts))
        rollouts.CheckedTrace.largest = largest
        sys.addaudithook(self._audit)
        random.seed(seed)
        self.numpy_random.seed(seed % 2**32)
        # Last, so that no file of the job takes the place of a library.
        sys.path.append(str(FOLDER))
        chats: list[Any] = []
        checked = None
        for task in self.taskset():
            if (kind := (type(task), task.config)) != checked:
                self.check_task(task)
                checked = kind
            for key in ("image", "skills", "artifacts"):
                if getattr(task.data, key):
                    raise rollouts.Refusal(
                        f"Task {len(chats)} sets `{key}`, for a runtime. {NO_RUNTIME}"
                    )
            if task.data.timeout != self.vf.TaskTimeout():
                message = (
                    f"Task {len(chats)} sets `timeout`. Remove it: the job has one time limit."
                )
                raise rollouts.Refusal(message)
            chat = self.loop.run_until_complete(self.loaded.add(task))
            chats.append([[role, text[: longest + 1]] for role, text in chat])
            characters -= sum(len(text) for _, text in chats[-1])
            if len(chats) > rows or characters < 0:
                break
        return chats

    def taskset(self) -> Any:
        vf = self.vf
        if not (FOLDER / "taskset.py").is_file():
            raise rollouts.Refusal(f"The file is missing. {V1_FORM}")
        module = importlib.import_module("taskset")
        exported = [getattr(module, name, None) for name in getattr(module, "__all__", ())]
        classes = [each for each in exported if isinstance(each, type)]
        found = [
            each for each in classes if issubclass(each, vf.Taskset) and each is not vf.Taskset
        ]
        for each in classes:
            if issubclass(each, vf.Harness):
                raise rollouts.Refusal(f"{each.__name__} is a Harness. {NO_RUNTIME}")
        if len(found) != 1:
            raise rollouts.Refusal(
                f"__all__ must name exactly one vf.Taskset subclass, not {len(found)}. {V1_FORM}"
            )
        chosen: Any = found[0]
        generic = importlib.import_module("verifiers.v1.utils.generic")
        config = generic.concrete_type(chosen, vf.TasksetConfig, origin=vf.Taskset)
        taskset = chosen((config or vf.TasksetConfig)(id="taskset"))
        if not taskset.bounded:
            raise rollouts.Refusal(
                "The taskset is INFINITE. Make load() give a finite list of tasks."
            )
        self.loaded = rollouts.LoadedJob(taskset, classes)
        load = taskset.load

        def only_tasks() -> Any:
            for task in load():
                if not isinstance(task, vf.Task) or not isinstance(task.data, vf.TaskData):
                    message = f"load() must give vf.Task objects, not {reprlib.repr(task)}."
                    raise rollouts.Refusal(f"{message} Each holds a vf.TaskData. {V1_FORM}", load)
                yield task

        taskset.load = only_tasks
        return taskset

    def check_task(self, task: Any) -> None:
        name = type(task).__name__
        for hook in ("setup", "finalize", "stage_verifier", "runtime_env"):
            if (own := getattr(type(task), hook)) is not getattr(self.vf.Task, hook):
                raise rollouts.Refusal(f"{name}.{hook} needs a runtime. {NO_RUNTIME}", own)
        methods = inspect.getmembers(type(task), callable)
        unsupported = {
            "judges": task.config.judges,
            "NEEDS_CONTAINER": task.NEEDS_CONTAINER,
            "scoring_deferred": task.scoring_deferred,
            "@vf.intercept": any(hasattr(method, "intercept") for _, method in methods),
        }
        for feature, used in unsupported.items():
            if used:
                raise rollouts.Refusal(f"{name} uses {feature}. {NO_RUNTIME}")
        rewards = task.hooks("reward")
        if not (rewards or self.loaded.env or hasattr(task.data, "completion")):
            raise rollouts.Refusal(f"{name} has no reward. Add an async method marked @vf.reward.")
        for hook in (*rewards, *task.hooks("metric")):
            check_hook(hook)
        for stop in task.hooks("stop"):
            if re.search(r"\b(Request|Response)\b", str(inspect.signature(stop))):
                message = f"{stop.__name__} needs a model server. Give it `trace: vf.Trace` alone."
                raise rollouts.Refusal(message, stop)

    def score(self, moves: list[tuple[int, int, list[Any] | None]], last: bool) -> list[Any]:
        async def each() -> list[Any]:
            results = []
            for rollout, task, reply in moves:
                try:
                    results.append(await self.loaded.move(rollout, task, reply, last))
                except BaseException:
                    prompt = self.loaded.openings[task][-1][1]
                    self.given = (
                        f"The prompt: {prompt[-400:]!r}\nThe reply: {(reply or [''])[0][-400:]!r}"
                    )
                    raise
                if not isinstance(results[-1], list):
                    rollouts.CheckedTrace.check("times its weight", results[-1])
            return results

        return self.loop.run_until_complete(each())

    def parts(self, most: int) -> dict[str, float]:
        totals, self.loaded.totals = self.loaded.totals, {}
        count, self.loaded.scored = self.loaded.scored, 0
        return {name[:60]: totals[name] / count for name in list(totals)[:most]}

    def completions(self) -> list[str | None]:
        found = [getattr(task.data, "completion", None) for task in self.loaded.tasks]
        for index, each in enumerate(found):
            if not isinstance(each, str | None):
                message = f"The completion of task {index} is {reprlib.repr(each)}. Make it text."
                raise rollouts.Refusal(message)
        return found

    def values(self, task: int) -> list[str]:
        data = self.loaded.tasks[task].data
        own = [value for name, value in data if name not in self.vf.TaskData.model_fields]
        return [str(each)[:200] for each in own if isinstance(each, str | int | float)][:8]

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            self.files_opened.add(Path(os.fsdecode(arguments[0])).name)

    def opened(self, name: str) -> bool:
        return name in self.files_opened


def check_hook(hook: Callable[..., Any]) -> None:
    if not any(map(inspect.iscoroutinefunction, (hook, inspect.unwrap(hook)))):
        raise rollouts.Refusal(f"{hook.__name__} must be defined with `async def`.", hook)
    runtime = inspect.signature(hook).parameters.get("runtime")
    if runtime and runtime.default is inspect.Parameter.empty:
        raise rollouts.Refusal(f"{hook.__name__} takes `runtime`. {NO_RUNTIME}", hook)


def describe(error: BaseException, loading: bool, given: str) -> dict[str, Any]:
    """The cause, and the deepest place in the job's own files."""
    while type(error).__module__ == "verifiers.v1.errors" and error.__cause__:
        error = error.__cause__
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, rollouts.Refusal):
        message = str(error)
        places += [(error.code.co_filename, error.code.co_firstlineno)] if error.code else []
    elif isinstance(error, SyntaxError) and error.filename:
        message = f"{type(error).__name__}: {error.msg}"
        places.append((error.filename, error.lineno or 1))
    elif isinstance(error, SystemExit):
        message = f"The job called exit({error.code!r}). Return a value instead."
    elif isinstance(error, MemoryError):
        message = "MemoryError: the job went over its memory limit. Keep less data."
    elif isinstance(error, PermissionError) or "start new thread" in message:
        message += f". {CONFINED}"
    elif isinstance(error, ModuleNotFoundError):
        message += ". A job can import the standard library, verifiers, numpy and its own files."
    file, line = deepest(places)
    if loading and isinstance(error, rollouts.Refusal | ImportError | AttributeError | NameError):
        # Old code may fail on anything first, such as the `datasets` import that came with it.
        about_form = not isinstance(error, rollouts.Refusal) or message.startswith("__all__")
        if about_form and (old := old_style()):
            file, (line, name) = "taskset.py", old
            message = f"{name} is from an old verifiers, and is gone from 0.4. {V1_FORM}"
    for path in sorted({str(FOLDER), *sys.path} - {""}, key=len, reverse=True):
        message = message.replace(f"{path}/", "").replace(path, ".")
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_own(each.filename)]
    stack = "".join(traceback.format_list(frames[-6:])).replace(f"{FOLDER}/", "")
    crash = f"{stack[-1500:]}{message[:500]}\n{given}".strip()
    return {"error": message[:4000], "file": file, "line": line, "crash": crash}


def _is_own(path: str) -> bool:
    return path.startswith(f"{FOLDER}/")


def deepest(places: Iterable[tuple[str, int]]) -> tuple[str, int | None]:
    """The last of the places that is in the job's own files."""
    inside = [(name, line) for name, line in places if _is_own(name)]
    file, line = inside[-1] if inside else ("taskset.py", None)
    return file.removeprefix(f"{FOLDER}/"), line


def old_style() -> tuple[int, str] | None:
    source = (FOLDER / "taskset.py").read_text("utf-8", "replace")
    if "vf.Taskset[" not in source:
        for number, line in enumerate(source.split("\n"), 1):
            if found := OLD_NAMES.search(line.partition("#")[0]):
                return number, found[0]
    return None


def send(stream: BinaryIO, frame: dict[str, Any]) -> None:
    data = json.dumps(frame, ensure_ascii=False).encode("utf-8", "surrogatepass")
    stream.write(len(data).to_bytes(4) + data)
    stream.flush()


class Timer:
    """Counts the time for which the job computes or sleeps, and not that of waiting for a core."""

    def __init__(self, answers: BinaryIO, limit: float) -> None:
        self._answers, self._limit, self.seconds, self._last = answers, limit, 0.0, self._now()

    def _now(self) -> tuple[float, float, int]:
        sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        return time.process_time(), time.monotonic(), sleeps

    def _count(self) -> None:
        before, self._last = self._last, self._now()
        computed, passed, sleeps = (a - b for a, b in zip(self._last, before, strict=True))
        self.seconds += max(computed, min(passed, TICK_SECONDS) if sleeps else 0)

    def _tick(self, _: int, frame: FrameType | None) -> None:
        self._count()
        if self.seconds > self._limit:
            # An exception could be caught by the very loop that is to be ended.
            stack = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(frame)]
            file, line = deepest(reversed(stack))
            late = {"error": None, "file": file, "line": line, "seconds": self.seconds}
            send(self._answers, late)
            os._exit(0)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._count()


def main() -> None:
    # Frames get descriptors of their own, so that print() and input() cannot disturb them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    empty, writer = os.pipe()
    os.close(writer)
    os.dup2(empty, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    gc.disable()
    host = JobHost()
    gc.freeze()
    gc.enable()
    send(answers, {"result": "ready"})
    while header := requests.read(4):
        name, arguments = json.loads(requests.read(int.from_bytes(header)))
        timer = Timer(answers, arguments.pop("seconds"))
        try:
            with timer.running():
                result = getattr(host, name)(**arguments)
            send(answers, {"result": result, "seconds": timer.seconds})
        except BaseException as error:
            send(answers, describe(error, name == "load", host.given) | {"seconds": timer.seconds})


if __name__ == "__main__":
    main()
