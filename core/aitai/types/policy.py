"""What passes between the outer loop and a policy trainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import attrs

from aitai.types.money import Context
from aitai.types.tasks import Task


def _object_schema(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """JSON Schema lets these two keys be left out. Chat templates and MCP clients do not."""
    return {"type": "object", "properties": {}, **schema}


def _json_types(schema: Any) -> tuple[str, ...]:
    if not isinstance(schema, Mapping):
        return ()
    if named := schema.get("type"):
        return (named,) if isinstance(named, str) else tuple(named)
    choices = [_json_types(each) for each in schema.get("anyOf") or schema.get("oneOf") or ()]
    return sum(choices, ()) if all(choices) else ()


@attrs.frozen
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any] = attrs.field(converter=_object_schema)
    """A JSON Schema."""

    @property
    def types(self) -> Mapping[str, tuple[str, ...]]:
        """The JSON types that each argument may have. With none named, it may have any."""
        schemas = self.parameters["properties"]
        names = [*schemas, *self.parameters.get("required", ())]
        return {name: _json_types(schemas.get(name)) for name in names}


@attrs.frozen
class ToolCall:
    """A call as the agent made it. One that could not be parsed has no name, and its raw text."""

    name: str
    arguments: str
    """JSON text, not yet checked."""
    id: str = ""


@attrs.frozen
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    is_error: bool = attrs.field(default=False, kw_only=True)
    """For a tool's reply: whether the call, or an edit before it, was refused."""


Chat = tuple[Message, ...]


@attrs.frozen
class Turn:
    """One reply of the agent, with the very tokens that it saw and sampled.

    A chat template may rewrite earlier turns, so training never renders the messages again.
    """

    message: Message
    prompt_tokens: tuple[int, ...]
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    note: str = ""
    """Whatever else the trainer needs in order to train on this turn. The core only stores it."""
    length: int = attrs.field(
        default=attrs.Factory(lambda self: len(self.tokens), takes_self=True), kw_only=True
    )
    """How many tokens were sampled. Only a policy that is told no token ids needs to set it."""
    edits: Mapping[str, str | None] = attrs.field(factory=dict, hash=False, kw_only=True)
    """The files that the agent wrote by means of its own before these calls, or None if deleted."""


@attrs.frozen(kw_only=True)
class TurnRequest:
    episode: str
    task: Task
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    earlier: tuple[Turn, ...]
    """The turns behind the assistant messages so far."""
    max_tokens: int
    seed: int
    experiments_left: int = 0
    """How many more times `run_experiment` can be called. It is 0 where there is no such tool."""
    experiment_scores: tuple[float | None, ...] = ()
    """The development score of each experiment so far, or None for one that failed."""

    @property
    def experiments_done(self) -> int:
        return len(self.experiment_scores)


@attrs.frozen
class Trajectory:
    """An episode's turns, and how much better than its group it did."""

    episode: str
    turns: tuple[Turn, ...]
    advantage: float


@attrs.frozen(kw_only=True)
class Update:
    """What one optimizer step measured."""

    tokens: int
    """How many sampled tokens bore a loss."""
    importance_ratio: float
    """The mean over those tokens, which is 1 when they came from the current weights."""
    drift: float
    """The mean absolute log of that ratio."""
    applied: bool = True
    """False when the gradient was not finite, and the weights were left alone."""
    kl: float | None = None
    """How far the updated agent is from the one that sampled, in nats an episode, if known."""


class Policy(Protocol):
    """An agent. Calls to `sample` overlap. One that is no `PolicyTrainer` is used as it is.

    If it has `async end_episode(episode, messages)`, that is called after an episode's last turn.
    """

    async def open(self, context: Context) -> None: ...

    async def sample(self, request: TurnRequest) -> Turn:
        """Sample from the newest weights. A full context gives a turn with no tokens."""

    async def close(self) -> None:
        """Release everything. Called even when `open` failed."""


@runtime_checkable
class PolicyTrainer(Policy, Protocol):
    """Holds the agent's weights. Calls to `sample` overlap `update` too."""

    async def update(self, trajectories: Sequence[Trajectory]) -> Update:
        """Take one importance-sampling step. Never called with no trajectory, never retried."""

    async def save(self, folder: Path) -> None:
        """Write the weights and the optimizer's state, or where they are, into an empty folder."""

    async def load(self, folder: Path) -> None:
        """Go on from what `save` wrote."""


@runtime_checkable
class Imitator(PolicyTrainer, Protocol):
    """A policy trainer that `aitai warm-start` can teach by example."""

    async def as_turn(self, request: TurnRequest, message: Message) -> Turn:
        """The turn in which the agent would have said `message`. It has no log-probabilities."""

    async def imitate(self, turns: Sequence[Turn], rate: float) -> float:
        """Take a supervised step at `rate` times the learning rate. Gives a token's mean loss."""


@runtime_checkable
class ReferencePlayer(Policy, Protocol):
    """A baseline that submits the family's own job. No other policy is ever given that job."""

    def take_reference_job(self, episode: str, files: Mapping[str, str]) -> None:
        """Called before the episode's first turn."""


@runtime_checkable
class Exporter(Protocol):
    """A policy trainer that `aitai export` can ship from."""

    async def export(self, checkpoint: Path, out: Path) -> None:
        """Write what `save` left as a PEFT adapter, into an empty folder. It needs no `open`."""
