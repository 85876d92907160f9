"""Runpod's API on loopback. Its pods run the command that they are given.

`script` names what goes wrong with each create in turn; see `FAULTS`. GraphQL is off unless a test
turns it on. The same port is an image registry that holds `image`.

If AITAI_RUNPOD_OPENAPI names Runpod's OpenAPI file, every REST request and reply is checked against
it. `scripts/check-real runpod` runs the tests so.
"""

import contextlib
import hashlib
import json
import math
import os
import secrets
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import graphql

from pods.container import free_port
from pods.openapi import OpenApi

KEY = "rpa_account_key_for_tests"
A40, RTX = "NVIDIA A40", "NVIDIA GeForce RTX 4090"
REFUSALS = {
    "no capacity": (400, "There are no longer any instances available with these specifications."),
    "no access": (403, "This account cannot use the pool."),
    "no credit": (402, "The balance is too low to rent a pod."),
    "changed contract": (422, "The body has an unknown field."),
    "not json": (502, None),
}
FAULTS = {
    *REFUSALS,
    # With each of these, the pod is made.
    "no answer",
    "times out",
    "error but made",
    "slow pull",
    "endless pull",
    "ERROR",
    "listed late",
    "never listed",
    "no answer and never listed",
    "refuses ssh",
    "no public address",
    "dearer than offered",
    "no key of its own",
}
SCHEMA = graphql.build_schema("""
    input PodId { podId: String! }
    type Pod { id: String }
    type User { clientBalance: Float }
    type Query { myself: User, pod(input: PodId): Pod }
    type Mutation { podTerminate(input: PodId!): Boolean, podStop(input: PodId!): Pod }
""")


def digest(manifest):
    return f"sha256:{hashlib.sha256(manifest.encode()).hexdigest()}"


class Problem(Exception):
    """A status, and its detail. With no detail, the reply is a proxy's page of HTML."""


@dataclass
class Pod:
    id: str
    name: str
    gpu: str = A40
    price: float = 0.4
    fault: str | None = None
    request: dict = field(default_factory=dict)
    port: int = 22
    process: object = None
    status: str = "RUNNING"
    made: float = 0
    ended: float = math.inf
    ended_by: str | None = None
    listings: int = 0

    def entry(self):
        self.listings += 1
        pulling = self.fault == "endless pull" or (self.fault == "slow pull" and self.listings < 5)
        status = "STARTING" if pulling else self.status
        address = {"host": "127.0.0.1", "port": self.port, "username": "root", "command": "ssh"}
        reachable = status == "RUNNING" and self.fault != "no public address"
        container = {"image": "any", "args": "", "disk": 1, "ports": [], "env": {}}
        return {
            **{key: self.request.get(key, usual) for key, usual in container.items()},
            **dict.fromkeys(["registry", "dataCenterId", "cudaVersion", "template", "startedAt"]),
            "id": self.id,
            "name": self.name,
            "status": status,
            "actions": ["terminate"],
            "cloud": "SECURE",
            "gpu": {"id": self.gpu, "count": 1},
            "cost": self.price if status == "RUNNING" else 0.0,
            "runtime": {} if status == "RUNNING" else None,
            "ssh": {"proxy": None, "direct": address if reachable else None},
            "mounts": {},
            "locked": False,
            "globalNetworking": {"enabled": False},
            "createdAt": "2026-01-01T00:00:00Z",
        }

    def log(self):
        lines = ["create container", f"trouble: {self.fault}"]
        events = ({"ts": "2026-01-01T00:00:00Z", "source": "system", "line": e} for e in lines)
        return "".join(f"id: {each['ts']}\ndata: {json.dumps(each)}\n\n" for each in events)

    def hidden(self):
        if self.fault == "listed late" and self.listings < 4:
            self.listings += 1
            return True
        return "never listed" in str(self.fault)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Cloud:
    def __init__(self, image):
        self.machines = image
        self.pods = []
        self.script = deque()
        self.prices = {A40: 0.40, RTX: 0.69}
        self.sold_out = set()
        self.balance = 100.0
        self.graphql = False
        self.page_size = 2
        self.pod_keys_may = {"rest read", "rest end", "rest stop"}
        self.outage = 0
        """The number of requests still to be answered with a page of HTML."""
        self.rate_limits = deque()
        """The `Retry-After` of each of the next requests."""
        self.refuse_ending = 0
        self.most_at_once = 0
        self.on_create = lambda request: None
        self.requests, self.violations = [], []
        self._limited_until = 0
        path = os.environ.get("AITAI_RUNPOD_OPENAPI")
        self._spec = path and OpenApi(path)
        self._lock = threading.Lock()
        # A container dies with the thread that started it.
        self._starter = ThreadPoolExecutor(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("H", (Handler,), {"cloud": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.image = f"127.0.0.1:{self._server.server_port}/prime-rl:v1"
        self.manifests = {"v1": "first build"}
        """By tag. With None, the registry is down."""
        self.logs_stay_open = False
        self.environment = {"RUNPOD_API_BASE_URL": self.url, "RUNPOD_API_KEY": KEY}
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for pod in self.pods:
            pod.kill()
        self._starter.shutdown()
        assert not self.violations, "\n".join(self.violations)

    @property
    def alive(self):
        return [pod for pod in self.pods if pod.ended_by is None]

    def bill(self):
        """What the GPUs have cost, by the cloud's own clock."""
        return sum((min(p.ended, time.time()) - p.made) * p.price / 3600 for p in self.pods)

    def add(self, name):
        self.pods.append(pod := Pod(secrets.token_hex(6), name, made=time.time()))
        return pod

    def rest(self, method, path, query, body, key):
        """Returns the status, the reply, and the fault of the create if this was one."""
        faults = []
        with self._lock:
            try:
                self._admit(key)
                status, reply = self._route(method, path, query, body, key, faults)
            except Problem as problem:
                status, detail = problem.args
                title = HTTPStatus(status).phrase
                reply = {"title": title, "status": status, "detail": detail} if detail else "<html>"
            self.requests.append((method, path, status))
        if self._spec and reply != "<html>":
            # Runpod is reported to page its lists, though the file does not say so yet.
            known = {name: value for name, value in query.items() if name != "cursor"}
            self.violations += self._spec.violations(method, path, known, body, status, reply)
        return status, reply, faults and faults[0]

    def _admit(self, key):
        if key != KEY and not key.startswith("pod-"):
            raise Problem(401, f"The key {key} is not valid.")
        if self.outage:
            self.outage -= 1
            raise Problem(502, None)
        if self.rate_limits and not self.retry_after():
            self._limited_until = time.monotonic() + self.rate_limits.popleft()
        if self.retry_after():
            raise Problem(429, "The limit for this minute is used up.")

    def retry_after(self):
        return max(0, math.ceil(self._limited_until - time.monotonic()))

    def _route(self, method, path, query, body, key, faults):
        match method, *map(unquote, path.split("/")[2:]):
            case "GET", "pods", id:
                return 200, self._find(id, key, "rest read").entry()
            case "DELETE", "pods", id:
                return 204, self._end(self._find(id, key, "rest end"), key)
            case "POST", "pods", id, "action" if body == {"action": "stop"}:
                return 200, self._stop(self._find(id, key, "rest stop")).entry()
            case _ if key != KEY:
                raise Problem(403, "A pod's key is for that pod alone.")
            case "GET", "pods", id, "logs":
                return 200, self._find(id, key, "rest read").log()
            case "GET", "pods":
                return 200, self._page(query.get("cursor"))
            case "POST", "pods":
                faults.append(self.script.popleft() if self.script else None)
                return 201, self._create(body, faults[0]).entry()
            case "GET", "catalog", "gpus":
                return 200, {"gpus": [self._gpu(gpu, query) for gpu in self.prices]}
            case "GET", "catalog", "gpus", gpu if gpu in self.prices:
                return 200, self._gpu(gpu, query)
        raise Problem(404, "There is no such thing.")

    def _page(self, cursor):
        start = int(cursor or 0)
        shown = [(n, p) for n, p in enumerate(self.pods) if n >= start and p.ended_by is None]
        page, rest = shown[: self.page_size], shown[self.page_size :]
        pods = [pod.entry() for _, pod in page if not pod.hidden()]
        return {"pods": pods, "pagination": {"nextCursor": str(rest[0][0]) if rest else None}}

    def _gpu(self, gpu, query):
        entry = {"id": gpu, "name": gpu, "pool": None, "manufacturer": "NVIDIA", "memory": 48}
        entry |= {"secure": True, "community": False, "maxCount": {"secure": 8, "community": 0}}
        entry["price"] = {"secure": self.prices[gpu], "community": 0}
        if query.get("include") == "AVAILABILITY" and query.get("product") == "POD":
            entry["availability"] = "NONE" if gpu in self.sold_out else "LOW"
        elif query:
            raise Problem(400, "Filters need include=AVAILABILITY and a product.")
        return entry

    def _create(self, request, fault):
        assert fault in {None, *FAULTS}
        self.on_create(request)
        if fault in REFUSALS or request["gpu"]["id"] not in self.prices.keys() - self.sold_out:
            raise Problem(*REFUSALS.get(fault, REFUSALS["no capacity"]))
        pod = self.add(request["name"])
        pod.gpu, pod.fault, pod.request, pod.port = (
            request["gpu"]["id"],
            fault,
            request,
            free_port(),
        )
        pod.price = self.prices[pod.gpu] * (3 if fault == "dearer than offered" else 1)
        pod.status = "ERROR" if fault == "ERROR" else "RUNNING"
        self.most_at_once = max(self.most_at_once, len(self.alive))
        env = request["env"] | {"RUNPOD_API_BASE_URL": self.url, "RUNPOD_POD_ID": pod.id}
        if fault != "no key of its own":
            env["RUNPOD_API_KEY"] = f"pod-{pod.id}"
        if fault not in ("refuses ssh", "endless pull", "ERROR"):
            start = self._starter.submit(self.machines.start, request["args"], env, pod.port)
            pod.process = start.result()
        if fault == "error but made":
            raise Problem(500, "Something went wrong.")
        return pod

    def _find(self, id, key, right):
        if key != KEY and not (key == f"pod-{id}" and right in self.pod_keys_may):
            raise Problem(403, "This key may not do that.")
        for pod in self.alive:
            if pod.id == id:
                return pod
        raise Problem(404, "There is no such pod.")

    def _end(self, pod, key):
        if self.refuse_ending:
            self.refuse_ending -= 1
            raise Problem(500, "Something went wrong.")
        pod.kill()
        pod.ended, pod.ended_by = time.time(), "account" if key == KEY else "itself"

    def _stop(self, pod):
        pod.kill()
        pod.status = "EXITED"
        return pod

    def execute(self, query, key):
        def on_pod(right, action):
            return lambda _, input: action(self._find(input["podId"], key, f"graphql {right}"))

        root = {
            "myself": {"clientBalance": self.balance} if key == KEY else None,
            "pod": on_pod("read", lambda pod: pod),
            "podTerminate": on_pod("end", lambda pod: self._end(pod, key)),
            "podStop": on_pod("stop", self._stop),
        }
        with self._lock:
            return graphql.graphql_sync(SCHEMA, query, root).formatted


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        # A pod that has ended itself is not there to hear the answer.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            if body is not None:
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def serve(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(size)) if size else None
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if url.path == "/token":
            self.reply(200, {"token": "anonymous"})
        elif "/manifests/" in url.path:
            self.manifest(url.path.removeprefix("/v2/prime-rl/manifests/"), key)
        elif url.path == "/graphql" and self.cloud.graphql:
            self.reply(200, self.cloud.execute(body["query"], key))
        elif url.path == "/graphql":
            self.reply(410, "This API has been retired.")
        else:
            query = dict(parse_qsl(url.query))
            status, reply, fault = self.cloud.rest(self.command, url.path, query, body, key)
            if fault == "times out":
                # Until the client hangs up.
                self.rfile.read(1)
            elif status == 429:
                self.reply(status, reply, Retry_After=self.cloud.retry_after())
            elif "no answer" not in str(fault):
                self.reply(status, reply)
            if url.path.endswith("/logs") and self.cloud.logs_stay_open:
                self.rfile.read(1)

    do_GET = do_POST = do_DELETE = serve

    def manifest(self, reference, token):
        if self.cloud.manifests is None:
            return self.reply(503)
        if token != "anonymous":
            return self.reply(401, WWW_Authenticate=f'Bearer realm="{self.cloud.url}/token"')
        for tag, manifest in self.cloud.manifests.items():
            if reference in (tag, digest(manifest)):
                return self.reply(200, manifest, Docker_Content_Digest=digest(manifest))
        return self.reply(404)
