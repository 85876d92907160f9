"""Messages to tokens and back, through one of the cookbook's renderers."""

import re
from collections.abc import Sequence

from tinker_cookbook import model_info, renderers, tokenizer_utils

from aitai import AitaiError, ConfigError, Message, Tool, ToolCall, Turn, TurnRequest
from aitai_tinker.options import Options
from aitai_tinker.parsing import Masked

_NO_THOUGHT = re.compile(r"\s*(<think>)?\s*</think>")
_NO_THOUGHT_TOKENS = 12


class Chat:
    """The agent's chat template."""

    def __init__(self, options: Options) -> None:
        """Blocks while the tokenizer downloads."""
        try:
            name = options.renderer or model_info.get_recommended_renderer_name(options.model)
        except (KeyError, ValueError):
            raise ConfigError(
                f"The cookbook does not know {options.model}. Check policy.model, or name a "
                "renderer for it in policy.renderer."
            ) from None
        try:
            self._tokenizer = tokenizer_utils.get_tokenizer(options.model)
        except (OSError, ValueError) as error:
            raise AitaiError(
                f"The tokenizer of {options.model} did not load from Hugging Face. Check "
                f"policy.model and the network. {str(error)[:300]}"
            ) from error
        try:
            self._renderer = renderers.get_renderer(name, self._tokenizer)
            self._renderer.create_conversation_prefix_with_tools([], "")
            self.stop = self._renderer.get_stop_sequences()
            self._renderer.parse_response([])
            opening = self._renderer.build_generation_prompt([{"role": "user", "content": ""}])
        except (ValueError, NotImplementedError, AssertionError) as error:
            raise ConfigError(
                f"policy.renderer must name a renderer that fits {options.model} and can call "
                f"tools, and {name} does not. {error}"
            ) from error
        self._starts_thinking = self._text(opening.to_ints()).rstrip().endswith("<think>")

    def prompt(self, request: TurnRequest) -> tuple[int, ...]:
        rendered = tuple(self._renderer.build_generation_prompt(self._chat(request)).to_ints())
        return self._extending(request.earlier[-1], rendered) if request.earlier else rendered

    def reply(self, request: TurnRequest, message: Message) -> tuple[int, ...]:
        """The tokens with which the agent would have said `message`, after `prompt`."""
        body = renderers.ToolCall.FunctionBody
        said = renderers.Message(role="assistant", content=message.content)
        said["tool_calls"] = [
            renderers.ToolCall(id=each.id, function=body(name=each.name, arguments=each.arguments))
            for each in message.tool_calls
        ]
        whole, weights = self._renderer.build_supervised_example(
            [*self._chat(request), said], renderers.TrainOnWhat.LAST_ASSISTANT_MESSAGE
        )
        tokens = tuple(whole.to_ints()[int(weights.nonzero()[0]) :])
        read = self.message(tokens, request.tools)
        if [each.name for each in read.tool_calls] != [each.name for each in message.tool_calls]:
            raise ConfigError(
                "This renderer does not read back the tool calls that it writes, so it cannot "
                "teach them. Choose another policy.renderer."
            )
        return tokens

    def count_empty_thinking(self, tokens: Sequence[int]) -> int:
        """How many of a reply's first tokens only open and close its thinking."""
        ends = range(_NO_THOUGHT_TOKENS)
        return next((end for end in ends if _NO_THOUGHT.fullmatch(self._text(tokens[:end]))), 0)

    def _chat(self, request: TurnRequest) -> list[renderers.Message]:
        specs = [
            renderers.ToolSpec(name=t.name, description=t.description, parameters={**t.parameters})
            for t in request.tools
        ]
        system = "\n\n".join(each.content for each in request.messages if each.role == "system")
        chat = self._renderer.create_conversation_prefix_with_tools(specs, system)
        turns, unanswered = iter(request.earlier), []
        for message in request.messages:
            if message.role == "assistant":
                chat.append(self._remembered(next(turns).tokens, request.tools))
                unanswered = list(message.tool_calls)
            elif message.role == "tool":
                call = unanswered.pop(0)
                chat.append(renderers.Message(role="tool", content=message.content))
                chat[-1].update({"name": call.name or "unknown", "tool_call_id": call.id})
            elif message.role == "user":
                chat.append(renderers.Message(role="user", content=message.content))
        return chat

    def _extending(self, last: Turn, rendered: tuple[int, ...]) -> tuple[int, ...]:
        """Keep the sampled tokens where the template only re-split them or tidied white space.

        The turns then share one datum and Tinker's prompt cache, and are paid for once.
        """
        so_far = last.prompt_tokens + last.tokens
        ends = [place + 1 for place, token in enumerate(rendered) if token == so_far[-1]]
        for end in ends[so_far.count(so_far[-1]) - 1 :][:1]:
            old, new = ("".join(self._text(each).split()) for each in (so_far, rendered[:end]))
            if old == new:
                return so_far + rendered[end:]
        return rendered

    def message(self, tokens: Sequence[int], tools: Sequence[Tool]) -> Message:
        """Never fails: a call that cannot be read is kept with no name."""
        parsed = self._parse(tokens, tools)
        calls = [
            ToolCall(each.function.name, each.function.arguments, each.id or "")
            for each in parsed.get("tool_calls", [])
        ]
        calls += [ToolCall("", each.raw_text) for each in parsed.get("unparsed_tool_calls", [])]
        text = renderers.format_content_as_string(parsed["content"], "")
        return Message("assistant", text.strip(), tuple(calls))

    def _remembered(self, tokens: Sequence[int], tools: Sequence[Tool]) -> renderers.Message:
        """A renderer leaves out a malformed call, which the agent must see to fix it."""
        parsed = self._parse(tokens, tools)
        parts = list(renderers.base.ensure_list(parsed["content"]))
        for call in parsed.get("unparsed_tool_calls", []):
            if call.raw_text not in renderers.get_text_content(parsed):
                parts.append(renderers.TextPart(type="text", text=call.raw_text))
                parsed = parsed | {"content": parts}
        return parsed

    def _parse(self, tokens: Sequence[int], tools: Sequence[Tool]) -> renderers.Message:
        text = self._text(tokens)
        masked = Masked(text, starts_thinking=self._starts_thinking)
        if masked.text != text:
            tokens = self._tokenizer.encode(masked.text, add_special_tokens=False)
        try:
            parsed, _ = self._renderer.parse_response(list(tokens))
            masked.restore(parsed, tools)
        except (ValueError, RecursionError) as error:
            unparsed = renderers.UnparsedToolCall(raw_text=text, error=str(error))
            return renderers.Message(role="assistant", content="", unparsed_tool_calls=[unparsed])
        return parsed

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))
