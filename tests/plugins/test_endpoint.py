import asyncio
import json
import threading
import time
from types import SimpleNamespace

import attrs
import pytest
from structlog.testing import capture_logs

import aitai
from aitai import ConfigError, InfraError, Message
from support import guides
from support.chat_server import completion, response
from support.cli import sets
from support.plugins import Echo

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": []}
TOOLS = tuple(aitai.Tool(name, "A tool.", SCHEMA) for name in ("write_file", "submit"))
REQUEST = aitai.TurnRequest(
    episode="e",
    task=Echo().task(0, "small"),
    messages=(Message("user", "Write a job."),),
    tools=TOOLS,
    earlier=(),
    max_tokens=5000,
    seed=0,
)
PRICES = {"usd_per_million_input": 2, "usd_per_million_output": 10}


def sample(server, *requests, charges=None, **options):
    policy = aitai.create_plugin("policy_trainer", "endpoint", url=server.url, **options)
    ledger = SimpleNamespace(charge=lambda *each: charges is None or charges.append(each))

    async def run():
        try:
            await policy.open(SimpleNamespace(ledger=ledger))
            return await asyncio.gather(*map(policy.sample, requests or [REQUEST]))
        finally:
            await policy.close()

    return asyncio.run(run())


def after(turn):
    """The request that follows this first turn."""
    replies = [Message("tool", "Done.", tool_call_id=c.id) for c in turn.message.tool_calls]
    messages = (*REQUEST.messages, turn.message, *(replies or [Message("user", "Go on.")]))
    return attrs.evolve(REQUEST, messages=messages, earlier=(turn,))


def ending(reason, **fields):
    """A completion with a `finish_reason` that only other servers than OpenAI's give."""
    reply = completion(content="")
    reply["choices"][0] |= {"finish_reason": reason, **fields}
    return reply


def test_a_turn_has_the_servers_calls_and_is_charged_by_its_usage(server):
    charges = []
    [turn] = sample(server, charges=charges, extra={"temperature": 0.2}, **PRICES)
    assert [call.name for call in turn.message.tool_calls] == ["write_file", "write_file"]
    assert turn.length == 10
    assert [each[2] for each in charges] == pytest.approx([0.002, 0.0001])
    [sent] = server.requests
    assert (sent["model"], sent["temperature"], sent["max_tokens"]) == ("writer", 0.2, 5000)
    assert [each["function"]["name"] for each in sent["tools"]] == ["write_file", "submit"]


def test_a_sloppy_reply_is_reported_to_the_agent_and_repeated_in_a_form_that_servers_take(server):
    sloppy = completion(
        ("read_file", '{"path": '), ("read_file", ""), ("submit", '"{}"'), usage=None
    )
    message = sloppy["choices"][0]["message"]
    message["tool_calls"][1]["function"]["arguments"] = {"path": "a"}
    message["reasoning_details"] = ["signed"]
    del message["tool_calls"][0]["id"]
    server.script = [sloppy]
    [turn] = sample(server)
    arguments = [call.arguments for call in turn.message.tool_calls]
    assert arguments == ['{"path": ', '{"path": "a"}', "{}"]
    assert turn.length > 0
    [second] = sample(server, after(turn))
    assert second.message.tool_calls[0].name == "submit"
    assert server.requests[-1]["messages"][1]["reasoning_details"] == ["signed"]


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("chat", (400, '{"error": {"failed_generation": "too long", "code": "tool_use_failed"}}')),
        ("chat", (500, "Failed to parse tool call arguments as JSON")),
        ("chat", (500, '{"error": {"message": "Failed to parse input at pos 0: \ufffd"}}')),
        ("chat", (500, "The model produced output that does not match the expected format")),
        ("chat", ending("error", native_finish_reason="MALFORMED_FUNCTION_CALL")),
        ("responses", (500, "error parsing tool call: raw='{]'")),
    ],
)
def test_a_call_that_the_server_cannot_parse_is_a_malformed_turn_of_the_agent(server, api, reply):
    server.script = [reply, (completion if api == "chat" else response)(("submit", "{}"))]
    [turn] = sample(server, api=api)
    assert [call.name for call in turn.message.tool_calls] == [""] and turn.length
    assert sample(server, after(turn), api=api)[0].message.tool_calls[0].name == "submit"


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (completion(content='<tool_call>{"name": "submit"}</tool_call>'), ["tool parser"]),
        (completion(("write_file", '{"path": "a'), finish="length"), ["policy.max_tokens"]),
        (completion(("submit", "{}"), content="I use a <tool_call>."), []),
    ],
)
def test_a_setting_that_spoils_the_agents_turns_is_named_once(server, reply, advice):
    server.agent = lambda _: reply
    with capture_logs() as logs:
        sample(server, REQUEST, REQUEST, max_tokens=100)
    assert all(part in each["event"] for part, each in zip(advice, logs, strict=True))


@pytest.mark.parametrize(
    "call", ['{"name": "submit", "arguments": {}}', "<function=submit>\n</function>"]
)
def test_a_sound_call_that_the_server_left_as_text_is_not_scored(server, call):
    server.agent = lambda _: completion(content=f"Now.\n<tool_call>\n{call}\n</tool_call>")
    with pytest.raises(InfraError, match="tool parser"):
        sample(server)


def test_a_server_whose_template_drops_the_tools_is_asked_for_no_turn(server):
    server.pages["/props"] = {"chat_template_caps": {"supports_tools": False}}
    with pytest.raises(ConfigError, match="drops the tools"):
        sample(server)
    assert server.requests == []
    server.pages["/props"] = {"chat_template_caps": {"supports_tools": True}}
    assert sample(server)[0].message.tool_calls


def test_fewer_requests_go_at_once_to_a_server_whose_context_they_fill_together(server):
    busy = []

    def agent(body):
        busy.append(mine := {"alone": not busy})
        for each in busy[:-1]:
            each["alone"] = False
        time.sleep(0.05)
        busy.remove(mine)
        return completion(content="Hm.") if mine["alone"] else full

    server.agent, full = agent, (500, '{"error": {"message": "Context size has been exceeded."}}')
    assert [each.message.content for each in sample(server, *[REQUEST] * 8)] == ["Hm."] * 8
    # With one request under way, it is another client that fills the context.
    server.agent = lambda _: full
    with pytest.raises(InfraError, match="Context size"):
        sample(server, REQUEST, REQUEST)


def test_a_key_that_may_only_chat_is_enough_and_a_wrong_one_is_found_first(server):
    def problems():
        options = {"url": server.url, "model": "writer", **PRICES}
        return asyncio.run(
            aitai.create_plugin("policy_trainer", "endpoint", **options).preflight(0)
        )

    server.pages["/v1/models"] = 401, "Missing scopes: api.model.read."
    assert problems() == [] and sample(server, model="writer")[0].length
    with pytest.raises(ConfigError, match=r"chat/completions answered 400.*policy\.model"):
        sample(server)
    server.key = "another"
    assert ["Put a valid key" in each for each in problems()] == [True]


def test_a_model_that_needs_the_responses_api_gets_it_with_its_reasoning_sent_back(server):
    def agent(body):
        if "messages" in body:
            return 400, "Tools with reasoning are not supported here. Use /v1/responses."
        return response(("write_file", '{"path": "a"}'), ("submit", "{"), content="First this.")

    server.agent, charges = agent, []
    turn, _ = sample(
        server, REQUEST, REQUEST, charges=charges, extra={"reasoning_effort": "low"}, **PRICES
    )
    assert (turn.message.content, turn.length) == ("First this.", 10)
    assert [call.arguments for call in turn.message.tool_calls] == ['{"path": "a"}', "{"]
    assert sum(each[2] for each in charges) == pytest.approx(2 * 0.0021)
    assert server.requests[-1]["reasoning"] == {"effort": "low"}
    assert sample(server, attrs.evolve(after(turn), max_tokens=3), api="responses")[0].length
    sent = server.requests[-1]
    assert sent["store"] is False and sent["input"][1]["encrypted_content"] == "sealed"
    with pytest.raises(ConfigError, match="Use /v1/responses"):
        sample(server, api="chat")


def test_a_response_that_ran_out_of_tokens_is_a_turn_and_one_that_failed_is_not(server):
    server.script = [
        response(status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        response(status="failed", error={"code": "server_error", "message": "Oops."}),
    ]
    [turn] = sample(server, api="responses")
    assert (turn.message, turn.length) == (Message("assistant", ""), 10)
    with pytest.raises(InfraError, match="Oops"):
        sample(server, after(turn), api="responses")


def test_passing_faults_are_retried_no_sooner_than_the_server_asks(server):
    server.script = [(429, "Slow down.", ("Retry-After", "0.4")), (503, "<html>"), None]
    assert sample(server)[0].length == 10
    assert len(server.times) == 4 and server.times[1] - server.times[0] >= 0.4


@pytest.mark.parametrize(
    ("reply", "error", "cause", "tries"),
    [
        ((500, "Oops."), InfraError, "answered 500: Oops", 5),
        ((200, "<html>"), InfraError, "did not answer in JSON", 1),
        ({"choices": []}, InfraError, "not a reply of /chat/completions", 1),
        ({"error": "overloaded"}, InfraError, "did not finish.*overloaded", 1),
        (ending("error"), InfraError, "did not finish", 1),
        (completion(content="Su", finish="content_filter"), InfraError, "content_filter", 1),
        ((400, '{"error": {"code": "invalid_prompt"}}'), InfraError, "content filter", 1),
        ((429, "insufficient_quota"), ConfigError, "Add credit", 1),
        ((404, "No such model."), ConfigError, "policy.model", 1),
        ((307, "", ("Location", "/elsewhere")), ConfigError, "policy.url", 1),
    ],
)
def test_a_lasting_fault_is_typed_by_who_can_mend_it(server, reply, error, cause, tries):
    server.agent = lambda _: reply
    with pytest.raises(error, match=cause):
        sample(server)
    assert len(server.requests) == tries


def test_the_key_comes_only_from_the_named_variable_and_is_never_shown(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    assert sample(server)[0].length
    server.key = "right"
    monkeypatch.setenv("MINE", "wrong-one\n")
    with pytest.raises(ConfigError, match=r"Bearer <key> Put a valid key in MINE"):
        sample(server, key_env="MINE")
    monkeypatch.setenv("MINE", "right")
    assert sample(server, key_env="MINE")[0].length


def test_requests_keep_to_the_rate(server):
    start = time.monotonic()
    sample(server, *[REQUEST] * 4, model="writer", requests_per_minute=300)
    assert max(server.times) - start >= 0.6


def test_requests_overlap_up_to_the_concurrency(server):
    pair, busy, most = threading.Barrier(2), [], []

    def agent(body):
        busy.append(1), most.append(len(busy))
        pair.wait(60), time.sleep(0.05), busy.pop()
        return completion(content="Hm.")

    server.agent = agent
    sample(server, *[REQUEST] * 6, concurrency=2)
    assert max(most) == 2


def test_the_reply_limit_takes_the_name_and_size_that_the_server_allows(server):
    def agent(body):
        if "max_tokens" in body:
            return 400, "Unsupported parameter. Use 'max_completion_tokens' instead."
        too_long = body["max_completion_tokens"] > 1500
        return (400, "The maximum context length is 2048.") if too_long else completion(content="a")

    server.agent = agent
    assert sample(server)[0].message.content == "a"
    assert server.requests[-1]["max_completion_tokens"] == 1250
    server.script = [(400, "`max_tokens` must be less than or equal to `4096`"), completion()]
    assert sample(server)[0].length and server.requests[-1]["max_tokens"] == 2500


def test_a_full_context_or_a_spent_allowance_gives_an_empty_turn(server):
    assert sample(server, max_input_tokens=100)[0].length == 0 == len(server.requests)
    server.agent = lambda _: (400, json.dumps({"error": {"code": "context_length_exceeded"}}))
    assert sample(server)[0].length == 0
    server.agent = lambda _: (500, json.dumps({"error": {"type": "exceed_context_size_error"}}))
    assert sample(server)[0].length == 0


def test_only_a_server_that_charges_limits_what_an_episode_may_read(server):
    long = attrs.evolve(REQUEST, messages=(Message("user", "Read. " * 40_000),))
    assert sample(server, long)[0].length
    [turn] = sample(server, long, **PRICES)
    assert not turn.length and "max_input_tokens" in turn.message.content


def test_a_request_that_times_out_is_charged_for_its_longest_reply(server):
    server.agent, charges = lambda _: time.sleep(1), []
    with pytest.raises(InfraError, match="gave no answer"):
        sample(server, charges=charges, model="writer", timeout_seconds=0.1, **PRICES)
    assert charges[1] == ("output_tokens", 5000, pytest.approx(0.05), "e")


def test_a_server_with_several_models_needs_one_named(server):
    server.models = ["small", "large"]
    with pytest.raises(ConfigError, match="The server has: small, large"):
        sample(server)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "https://chat.invalid/v1"}, "may charge"),
        ({"url": "http://localhost/v1", "usd_per_million_input": 1}, "may charge"),
        ({"url": "localhost:8000"}, "must be an address"),
        ({"url": "http://me:secret@localhost/v1"}, "no password"),
        ({"url": "http://localhost/v1", "extra": {"n": 9}}, "may not set n"),
    ],
)
def test_options_that_could_cost_or_leak_are_refused_before_any_request(options, cause):
    with pytest.raises(ConfigError, match=cause):
        aitai.create_plugin("policy_trainer", "endpoint", **options)


def test_the_guides_commands_run(aitai, server, tmp_path):
    [hosted] = guides.blocks("docs/agents.md", "toml", "Use a chat server")
    (tmp_path / "hosted.toml").write_text(hosted.replace("https://api.example.com/v1", server.url))
    server.agent = lambda _: completion(content="I would rather not.")
    quick = sets({"backend.name": "instant", "sandbox.name": "landlock", "episode.max_turns": 1})
    quick += sets({"tasks.held_out": ["triage"]})
    for _, *words in guides.commands("docs/agents.md", "Use a chat server"):
        words = [each.replace("http://localhost:8000/v1", server.url) for each in words]
        printed = aitai(*words, "--tasks", 1, *quick).stdout
        assert "costs about $" in printed if "--dry-run" in words else "95% intervals" in printed
    assert [each.get("temperature") for each in server.requests] == [None, 0.7]
