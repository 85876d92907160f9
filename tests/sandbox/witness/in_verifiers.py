"""Plays taskset.py in verifiers itself, with its own agent and tool server, and prints the notes.

The model is a server of this program's own, which gives the replies on standard input.
"""

import asyncio
import json
import sys
from pathlib import Path

import taskset
import verifiers.v1 as vf
from aiohttp import web
from verifiers.v1.runtimes import Runtime

SCRIPTS = json.load(sys.stdin)


async def reply(request):
    messages = (await request.json())["messages"]
    turn = sum(each["role"] == "assistant" for each in messages)
    text, calls, prompt_tokens, tokens, is_cut = SCRIPTS[messages[0]["content"]][turn]
    delta = {"role": "assistant", "content": text, "tool_calls": []}
    for index, call in enumerate(calls):
        given = call["arguments"]
        function = call | {"arguments": given if isinstance(given, str) else json.dumps(given)}
        named = {"index": index, "id": f"{turn}-{index}", "type": "function"}
        delta["tool_calls"].append(named | {"function": function})
    finish = "length" if is_cut else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "script"}
    chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": finish}]
    chunk["usage"] = usage | {"total_tokens": prompt_tokens + tokens}
    events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=events, content_type="text/event-stream")


async def with_this_python(runtime, script, *_, **__):
    """verifiers would have uv download what is installed here already."""
    (path := Path("agent.py").absolute()).write_text(script)
    return [sys.executable, str(path)]


async def main():
    Runtime.prepare_uv_script = with_this_python
    (app := web.Application()).router.add_post("/v1/chat/completions", reply)
    await (server := web.AppRunner(app)).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{server.addresses[0][1]}/v1"
    agent = {"harness": {"id": "null"}, "runtime": {"type": "subprocess"}}
    env = taskset.Chats(vf.SingleAgentEnvConfig(taskset={"id": "taskset"}, agent=agent))
    context = vf.ModelContext("script", vf.EvalClientConfig(base_url=url, api_key_var="NO_KEY"))
    async with env.serving():
        episodes = await asyncio.gather(*(env.run_episode(each, context) for each in env.taskset))
    assert all(each.ok for each in episodes), [(e.errors, e.traces[0].errors) for e in episodes]
    print(json.dumps([e.traces[0].info | {"total": e.traces[0].reward} for e in episodes]))  # noqa: T201


asyncio.run(main())
