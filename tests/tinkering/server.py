"""Tinker's HTTP protocol on loopback, over a real model. Requests are read with the SDK's types.

A test may set `author` to choose what is said, since a random model writes no valid job. The
log-probabilities and gradients of those tokens are the model's own all the same.
"""

import base64
import json
import re
import secrets
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyrage
import torch
from tinker import types
from tinker.proto import tinker_public_pb2 as proto

from tinkering.model import Lora

KEY = "tml-key-for-tests"
CLAIMS = base64.urlsafe_b64encode(json.dumps({"iat": 10**9, "exp": 10**10}).encode()).decode()
JWT = f"eyJhbGciOiJub25lIn0.{CLAIMS.rstrip('=')}.unsigned"
CONTEXT = 32768
CHECKPOINT_BYTES = 2 * 10**8
LOSS_INPUTS = {
    "importance_sampling": ("target_tokens", "logprobs", "advantages"),
    "cross_entropy": ("target_tokens", "weights"),
}
CHECKPOINT = re.compile(r"training_runs/([^/]+)/checkpoints/(\w+/[^/]+)/?(\w*)")


class Refusal(Exception):
    """An HTTP status, and why."""


@dataclass
class Saved:
    lora: Lora
    ttl: int | None
    recipients: tuple = ()


class Tinker:
    def __init__(self, base):
        self.base = base
        self.author = None
        """Given the prompt's text and the seed, returns the reply's text or tokens."""
        self.faults = defaultdict(deque)
        """By route, what befalls each next request: a status, a function to call, "failed", or
        "outdated" for a reply with only the fields that older servers give."""
        self.config = {"billing_exception_max_pause_duration_sec": 0}
        self.models, self.saved, self.samplers, self.open_sessions = {}, {}, {}, set()
        self.batches, self.data, self.tokens = [], [], Counter()
        self._cached, self._results, self._accepted, self._turns = [], {}, {}, Counter()
        self._lock = threading.Lock()
        self._server = Server(("127.0.0.1", 0), type("H", (Handler,), {"tinker": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"TINKER_BASE_URL": self.url, "TINKER_API_KEY": KEY}
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def kept(self, kind):
        return {path: each for path, each in self.saved.items() if f"/{kind}/" in path}

    def answer(self, route, body):
        fault = self.faults[route].popleft() if self.faults[route] else None
        if isinstance(fault, int):
            raise Refusal(fault, "a fault made for the test")
        with self._lock:
            if fault == "outdated":
                return {"request_id": self._route(route, body)["request_id"]}
            if fault == "failed":
                return self._future({"error": "the worker was lost", "category": "server"})
            answer = self._route(route, body)
        if fault:
            fault()
        return answer

    def _route(self, route, body):
        if route == "forward_backward":
            return self._in_turn(proto.ForwardBackwardRequest.FromString(body), self._gradient)
        body = json.loads(body or "{}")
        if found := CHECKPOINT.fullmatch(route):
            return self._checkpoint(f"tinker://{found[1]}/{found[2]}", found[3], body)
        match route.split("/"):
            case ["client", "config"]:
                return self.config
            case ["client", "dynamic_config"]:
                return {}
            case ["session_heartbeat"]:
                self._require_open(body["session_id"], 410)
                return {}
            case ["auth", "token"]:
                return {"jwt": JWT}
            case ["get_server_capabilities"]:
                model = {"model_name": self.base.name, "max_context_length": CONTEXT}
                return {"supported_models": [model]}
            case ["create_session"]:
                self.open_sessions.add(session := secrets.token_hex(4))
                return {"session_id": session}
            case ["sessions", session, "finish"]:
                self.open_sessions.discard(session)
                return {}
            case ["create_model"]:
                request = types.CreateModelRequest(**body)
                settings = request.lora_config
                return self._new(request, Lora(self.base, settings.rank, settings.seed))
            case ["load_weights"]:
                request = types.LoadWeightsRequest(**body)
                return self._new(request, self._find(request.path).lora.copy(request.optimizer))
            case ["training_runs", model, "checkpoints"]:
                return {"checkpoints": [_listed(path) for path in self.saved if model in path]}
            case ["get_info"]:
                return {"model_id": body["model_id"], "model_data": {"model_name": self.base.name}}
            case ["weights_info"]:
                rank = self._find(body["tinker_path"]).lora.rank
                return {"base_model": self.base.name, "is_lora": True, "lora_rank": rank}
            case ["optim_step"]:
                request = types.OptimStepRequest(**body)
                return self._in_turn(request, lambda lora, _: lora.step(request.optim_params) or {})
            case ["save_weights"]:
                return self._save(types.SaveWeightsRequest(**body), "weights")
            case ["save_weights_for_sampler"]:
                return self._save(types.SaveWeightsForSamplerRequest(**body), "sampler_weights")
            case ["save_weights_external"]:
                return self._save(types.SaveWeightsExternalRequest(**body), "external_weights")
            case ["create_sampling_session"]:
                sampler = f"{body['session_id']}:sample:{secrets.token_hex(4)}"
                self.samplers[sampler] = body["model_path"]
                return {"sampling_session_id": sampler}
            case ["samplers", sampler]:
                return {"sampler_id": sampler, "base_model": self.base.name}
            case ["asample"]:
                future = self._future(self._sample(types.SampleRequest(**body)))
                return future | {"sample_sequence_ids": [secrets.token_hex(4)]}
            case ["retrieve_future"]:
                return self._results[body["request_id"]]
        raise Refusal(404, f"no route {route}")

    def _future(self, result):
        self._results[request := secrets.token_hex(8)] = result
        return {"request_id": request}

    def _require_open(self, name, status=400):
        """The name of a model or a sampler starts with that of its session."""
        if name.partition(":")[0] not in self.open_sessions:
            raise Refusal(status, "the session has finished")

    def _new(self, request, lora):
        self._require_open(request.session_id)
        self.models[model := f"{request.session_id}:train:{request.model_seq_id}"] = lora
        return self._future({"model_id": model})

    def _in_turn(self, request, act):
        """A model's requests are numbered, and one that is sent again is not done again."""
        model, key = request.model_id, (request.model_id, request.seq_id)
        self._require_open(model)
        if key not in self._accepted:
            if request.seq_id <= self._turns[model]:
                raise Refusal(400, "out of order")
            self._turns[model] = request.seq_id
            self._accepted[key] = self._future(act(self.models[model], request))
        return self._accepted[key]

    def _find(self, path):
        if path not in self.saved:
            raise Refusal(404, f"{path} does not exist or has expired")
        return self.saved[path]

    def _save(self, request, kind):
        def save(lora, _):
            path = f"tinker://{request.model_id}/{kind}/{request.path}"
            if path in self.saved:
                raise Refusal(400, f"{path} exists")
            recipients = getattr(request, "age_encryption_recipients", ())
            state = lora.copy(optimizer=kind == "weights")
            self.saved[path] = Saved(state, _checked(request.ttl_seconds), recipients)
            return {"path": path}

        return self._in_turn(request, save)

    def _checkpoint(self, path, action, body):
        saved = self._find(path)
        if action == "ttl":
            saved.ttl = _checked(body["ttl_seconds"])
        elif action == "external_weights_urls":
            keys = [pyrage.x25519.Recipient.from_str(each) for each in saved.recipients]
            urls = {}
            for name, content in saved.lora.files().items():
                signature = self._future(pyrage.encrypt(content, keys))["request_id"]
                urls[f"{name}.age"] = f"{self.url}/signed/{signature}"
            return {"urls": urls, "expires": "2999-01-01T00:00:00Z"}
        else:
            del self.saved[path]
        return {}

    def _sample(self, request):
        self._require_open(request.sampling_session_id)
        lora = self._find(self.samplers[request.sampling_session_id]).lora
        prompt, settings = request.prompt.to_ints(), request.sampling_params
        if len(prompt) + settings.max_tokens > CONTEXT or settings.seed >= 2**31:
            raise Refusal(400, "past the context, or a seed out of range")
        if self.author:
            tokens = self.author(self.base.tokenizer.decode(prompt), settings.seed)
            tokens = self.base.tokenizer.encode(tokens) if isinstance(tokens, str) else tokens
            tokens = [*tokens, *settings.stop][: settings.max_tokens]
            with torch.no_grad():
                logprobs = lora.logprobs(prompt + tokens[:-1], tokens).tolist()
        else:
            tokens, logprobs = lora.sample(prompt, settings)
        hit = max((len(e) for e in self._cached if prompt[: len(e)] == e), default=0)
        self._cached.append(prompt + tokens)
        self.tokens.update(prefill=len(prompt) - hit, cached_prefill=hit, sample=len(tokens))
        stopped = tokens[-1] in settings.stop
        sequence = proto.SampledSequence(
            stop_reason=proto.STOP_REASON_STOP if stopped else proto.STOP_REASON_LENGTH,
            tokens=np.array(tokens, np.int32).tobytes(),
            logprobs=np.array(logprobs, np.float32).tobytes(),
        )
        return proto.SampleResponse(sequences=[sequence], prompt_cache_hit_tokens=hit)

    def _gradient(self, lora, request):
        batch, outputs, total = [], [], 0.0
        for datum in request.data:
            tokens = np.frombuffer(datum.model_input[0].encoded_text.tokens, np.int32).tolist()
            names = LOSS_INPUTS.get(request.loss_fn, ())
            if not names or {*datum.loss_fn_inputs} != {*names}:
                raise Refusal(400, "unknown loss, or the wrong inputs for it")
            targets, *before, weights = inputs = [
                torch.tensor(np.frombuffer(datum.loss_fn_inputs[name].dense, kind))
                for name, kind in zip(names, (np.int64, np.float32, np.float32), strict=False)
            ]
            if {*map(len, inputs)} != {len(tokens)}:
                raise Refusal(400, "lengths differ")
            self.data.append(dict(zip(names, inputs, strict=True)))
            now = lora.logprobs(tokens, targets)
            loss = -(((now - before[0]).exp() if before else now) * weights).sum()
            loss.backward()
            total += loss.item()
            outputs.append(now.detach().numpy())
            batch.append(targets[weights != 0].tolist())
            self.tokens.update(train=len(tokens))
        self.batches.append(batch)
        logprobs = proto.BatchedTensor(
            data=np.concatenate(outputs).tobytes(),
            offsets=np.cumsum([0, *(each.nbytes for each in outputs)], dtype=np.int64).tobytes(),
            dtype=proto.DTYPE_FLOAT32,
        )
        record = proto.ArrayRecord(fields={"logprobs": logprobs}, num_datums=len(outputs))
        return proto.ForwardBackwardOutput(loss_fn_outputs=[record], metrics={"loss:sum": total})


def _listed(path):
    kind = "training" if "/weights/" in path else "sampler"
    entry = {"checkpoint_id": path.split("/", 3)[3], "checkpoint_type": kind, "tinker_path": path}
    return entry | {"time": "2026-01-01T00:00:00Z", "size_bytes": CHECKPOINT_BYTES}


def _checked(ttl):
    if ttl is not None and not 3600 <= ttl <= 10 * 365 * 86400:
        raise Refusal(400, "a lifetime runs from an hour to ten years")
    return ttl


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A killed client is part of the tests."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        status, body = 200, self._body()
        try:
            if self.path.startswith("/signed/"):
                answer = self.tinker._results[self.path.removeprefix("/signed/")]
            elif self.headers["X-API-Key"] not in (KEY, JWT):
                raise Refusal(401, "unknown key")
            else:
                answer = self.tinker.answer(self.path.removeprefix("/api/v1/"), body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"detail": refusal.args[1]}
        except Exception as error:
            # Not 500, which the SDK would retry for minutes.
            status, answer = 422, {"detail": repr(error)}
        kind = "application/x-protobuf"
        if isinstance(answer, dict):
            kind, answer = "application/json", json.dumps(answer).encode()
        elif not isinstance(answer, bytes):
            answer = answer.SerializeToString()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer)))
        self.send_header("Retry-After-Ms", "10")
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body
