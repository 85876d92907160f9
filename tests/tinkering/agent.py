"""Settings and replies for an agent on the local Tinker server."""

PRICES = {"prefill": 2.0, "cached_prefill": 0.5, "sample": 7.0, "train": 5.0}


def table(tinker, **options):
    return {"model": tinker.base.name, "renderer": "qwen3_5", "prices": PRICES, **options}


def xml(name, **arguments):
    """A tool call as Qwen3.5 and 3.6 write it."""
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def thought(*calls, thinking="Let me see."):
    return f"{thinking}\n</think>\n\n" + "\n".join(calls)
