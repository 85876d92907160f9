"""Turns as data for Tinker's losses: importance sampling for RL, cross-entropy for examples."""

from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np
import tinker

from aitai import Trajectory, Turn, Update


@attrs.frozen
class Row:
    """Turns of one episode, each of which begins with all the tokens of the one before."""

    episode: str
    datum: tinker.Datum
    sampled: np.ndarray
    """Whether each target is a token that the agent sampled."""


def rows(trajectories: Sequence[Trajectory]) -> list[Row]:
    return [_row(each, turns) for each in trajectories for turns in _chains(each.turns)]


def _chains(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    chain: list[Turn] = []
    for turn in turns:
        so_far = chain[-1].prompt_tokens + chain[-1].tokens if chain else ()
        if turn.prompt_tokens[: len(so_far)] != so_far:
            yield chain
            chain = []
        chain.append(turn)
    yield chain


def _row(trajectory: Trajectory, turns: Sequence[Turn]) -> Row:
    tokens = turns[-1].prompt_tokens + turns[-1].tokens
    logprobs, sampled = np.zeros(len(tokens), np.float32), np.zeros(len(tokens), bool)
    for turn in turns:
        span = slice(len(turn.prompt_tokens), len(turn.prompt_tokens) + len(turn.tokens))
        logprobs[span], sampled[span] = turn.logprobs, True
    inputs: dict[str, np.ndarray] = {
        "logprobs": logprobs[1:],
        # The loss takes no mask. A token with no advantage has no gradient.
        "advantages": sampled[1:] * np.float32(trajectory.advantage),
    }
    return Row(trajectory.episode, _datum(tokens, inputs), sampled[1:])


def examples(turns: Sequence[Turn], untaught: Sequence[int]) -> list[tinker.Datum]:
    """Their loss is the mean over the turns' tokens, less the first `untaught` of each."""
    counts = [len(turn.tokens) - skip for turn, skip in zip(turns, untaught, strict=True)]
    data = []
    for turn, count in zip(turns, counts, strict=True):
        tokens = turn.prompt_tokens + turn.tokens
        weights = np.zeros(len(tokens) - 1, np.float32)
        weights[-count:] = 1 / sum(counts)
        data.append(_datum(tokens, {"weights": weights}))
    return data


def _datum(tokens: Sequence[int], inputs: Mapping[str, np.ndarray]) -> tinker.Datum:
    inputs = {"target_tokens": np.array(tokens[1:], np.int64), **inputs}
    return tinker.Datum(
        model_input=tinker.ModelInput.from_ints(list(tokens[:-1])),
        loss_fn_inputs={key: tinker.TensorData.from_numpy(each) for key, each in inputs.items()},
    )


def cross_entropy(data: Sequence[tinker.Datum], output: tinker.ForwardBackwardOutput) -> float:
    return -sum(
        float(now["logprobs"].to_numpy() @ datum.loss_fn_inputs["weights"].to_numpy())
        for datum, now in zip(data, output.loss_fn_outputs, strict=True)
    )


def measure(batch: Sequence[Row], output: tinker.ForwardBackwardOutput) -> Update:
    """The update is not to be applied if a ratio is not finite, since its gradient is not."""
    shifts = np.concatenate(
        [
            (now["logprobs"].to_numpy() - row.datum.loss_fn_inputs["logprobs"].to_numpy())[
                row.sampled
            ]
            for row, now in zip(batch, output.loss_fn_outputs, strict=True)
        ]
    )
    with np.errstate(over="ignore", invalid="ignore"):
        ratio, drift = float(np.exp(shifts).mean()), float(np.abs(shifts).mean())
    finite = bool(np.isfinite([ratio, drift, output.metrics.get("loss:sum", 0.0)]).all())
    return Update(tokens=len(shifts), importance_ratio=ratio, drift=drift, applied=finite)
