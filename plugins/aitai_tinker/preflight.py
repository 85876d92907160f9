"""Finds what would make a Tinker run fail, without spending a token."""

import difflib
from collections.abc import AsyncIterator

import tinker

from aitai import InfraError
from aitai_tinker import checkpoints
from aitai_tinker.options import Options
from aitai_tinker.service import address, asking, detached


async def problems(options: Options) -> AsyncIterator[str]:
    async with asking("list its models", quick=True):
        rest = await detached(lambda: tinker.RestClient(**address()))
        capabilities = await rest.get_server_capabilities()
    models = {
        each.model_name: each.max_context_length
        for each in capabilities.supported_models
        if each.model_name and False not in (each.trainable, each.sampleable)
    }
    if options.model not in models:
        nearest = ", ".join(difflib.get_close_matches(options.model, models, n=3, cutoff=0))
        yield f"Tinker does not train {options.model}. The nearest for policy.model: {nearest}."
    elif (longest := models[options.model]) and options.context_tokens > longest:
        yield f"{options.model} reads at most {longest} tokens. Lower policy.context_tokens."
    if options.adapter:
        try:
            async with asking("find policy.adapter", quick=True):
                state = checkpoints.locate(options.adapter)
                found = await rest.get_weights_info_by_tinker_path(state)
        except InfraError as error:
            yield f"{error}\nIt may have expired, or belong to another account."
            return
        if (found.base_model, found.lora_rank) != (options.model, options.rank):
            yield (
                f"policy.adapter is {found.base_model} at rank {found.lora_rank}. Set "
                "policy.model and policy.rank to match."
            )
