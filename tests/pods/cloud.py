"""Runpod's GraphQL API on loopback. Its pods run the command that they are given.

`script` names what goes wrong with each create in turn; see `FAULTS`. The same port is an image
registry that holds `image`.
"""

import json
import math
import secrets
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import graphql

from pods.container import free_port

KEY = "rpa_account_key_for_tests"
A40, RTX = "NVIDIA A40", "NVIDIA GeForce RTX 4090"
REFUSALS = {
    "no capacity": "There are no longer any instances available with the requested specifications.",
    "no capacity, reworded": "This machine does not have the resources to deploy your pod.",
    "no credit": "Your account balance is too low to rent a pod. Please add funds to your account.",
}
FAULTS = {
    *REFUSALS,
    "not json",  # and no pod
    "no answer",  # though the pod is made, as when a create times out
    "error but made",
    "slow pull",
    "endless pull",
    "listed late",
    "never listed",
    "no answer and never listed",
    "refuses ssh",
    "no public address",
    "dearer than offered",
    "no key of its own",
}
SCHEMA = graphql.build_schema("""
    enum CloudType { ALL SECURE COMMUNITY }
    input Variable { key: String!, value: String! }
    input Deploy {
        name: String, imageName: String, cloudType: CloudType, startSsh: Boolean, gpuTypeId: String,
        supportPublicIp: Boolean, gpuCount: Int, volumeInGb: Int, minVcpuCount: Int,
        minMemoryInGb: Int, allowedCudaVersions: [String], dataCenterId: String, dockerArgs: String,
        containerDiskInGb: Int, ports: String, volumeMountPath: String, env: [Variable]
    }
    input PodId { podId: String! }
    input GpuId { id: String }
    input GpuCount { gpuCount: Int }
    type Port { ip: String, isIpPublic: Boolean, privatePort: Int, publicPort: Int, type: String }
    type Runtime { ports: [Port] }
    type Machine { gpuDisplayName: String, podHostId: String }
    type Pod {
        id: String, containerDiskInGb: Int, costPerHr: Float, desiredStatus: String,
        dockerArgs: String, dockerId: String, env: [String], gpuCount: Int, imageName: String,
        lastStatusChange: String, machineId: String, memoryInGb: Int, name: String, podType: String,
        port: Int, ports: String, uptimeSeconds: Int, vcpuCount: Int, volumeInGb: Int,
        volumeMountPath: String, runtime: Runtime, machine: Machine
    }
    type Price { minimumBidPrice: Float, uninterruptablePrice: Float }
    type Gpu {
        id: String, displayName: String, manufacturer: String, memoryInGb: Int, maxGpuCount: Int,
        cudaCores: Int, secureCloud: Boolean, communityCloud: Boolean, securePrice: Float,
        communityPrice: Float, oneMonthPrice: Float, threeMonthPrice: Float, oneWeekPrice: Float,
        communitySpotPrice: Float, secureSpotPrice: Float, lowestPrice(input: GpuCount): Price
    }
    type User { pods: [Pod], clientBalance: Float }
    type Query { myself: User, gpuTypes(input: GpuId): [Gpu] }
    type Mutation {
        podFindAndDeployOnDemand(input: Deploy): Pod
        podTerminate(input: PodId!): Boolean
        podStop(input: PodId!): Pod
    }
""")


@dataclass
class Pod:
    id: str
    name: str
    gpu: str = A40
    price: float = 0.4
    fault: str | None = None
    request: dict | None = None
    port: int = 0
    process: object = None
    status: str = "RUNNING"
    made: float = 0
    ended: float = math.inf
    ended_by: str | None = None
    listings: int = 0

    def entry(self):
        self.listings += 1
        pulling = self.fault == "endless pull" or (self.fault == "slow pull" and self.listings < 5)
        public = self.fault != "no public address"
        port = {"ip": "127.0.0.1", "isIpPublic": public, "privatePort": 22, "publicPort": self.port}
        return {
            "id": self.id,
            "name": self.name,
            "costPerHr": self.price,
            "desiredStatus": self.status,
            "machine": {"gpuDisplayName": self.gpu},
            "runtime": None if pulling or self.status != "RUNNING" else {"ports": [port]},
        }

    def hidden(self):
        if self.fault == "listed late" and self.listings < 3:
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
        self.outage = 0
        """The number of requests still to be answered with a page of HTML."""
        self.refuse_ending = 0
        self.most_at_once = 0
        self.on_create = lambda request: None
        self._lock = threading.Lock()
        # A container dies with the thread that started it.
        self._starter = ThreadPoolExecutor(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("H", (Handler,), {"cloud": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.image = f"127.0.0.1:{self._server.server_port}/prime-rl:v0.8.0"
        self.environment = {"RUNPOD_API_BASE_URL": self.url, "RUNPOD_API_KEY": KEY}
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for pod in self.pods:
            pod.kill()
        self._starter.shutdown()

    @property
    def alive(self):
        return [pod for pod in self.pods if pod.ended_by is None]

    def bill(self):
        """What the GPUs have cost, by the cloud's own clock."""
        return sum((min(p.ended, time.time()) - p.made) * p.price / 3600 for p in self.pods)

    def add(self, name):
        self.pods.append(pod := Pod(secrets.token_hex(6), name, made=time.time()))
        return pod

    def execute(self, query, key):
        """Returns the reply, and the fault of the create if this was one."""
        faults = []

        def create(_, input):
            faults.append(self.script.popleft() if self.script else None)
            return self._create(input, faults[0])

        root = {"podTerminate": lambda _, input: self._end(input["podId"], key)}
        if key == KEY:
            root["podFindAndDeployOnDemand"] = create
            root["gpuTypes"] = lambda _, input=None: self._gpus(input)
            root["myself"] = {
                "clientBalance": self.balance,
                "pods": lambda _: [pod.entry() for pod in self.alive if not pod.hidden()],
            }
        with self._lock:
            return graphql.graphql_sync(SCHEMA, query, root).formatted, faults and faults[0]

    def _gpus(self, wanted):
        return [
            {
                "id": gpu,
                "secureCloud": True,
                "securePrice": price,
                "communityCloud": False,
                "lowestPrice": {"uninterruptablePrice": None if gpu in self.sold_out else price},
            }
            for gpu, price in self.prices.items()
            if not wanted or wanted["id"] == gpu
        ]

    def _create(self, request, fault):
        assert fault in {None, *FAULTS}
        self.on_create(request)
        if fault in REFUSALS or fault == "not json" or request["gpuTypeId"] in self.sold_out:
            raise ValueError(REFUSALS.get(fault, REFUSALS["no capacity"]))
        pod = self.add(request["name"])
        pod.gpu, pod.fault, pod.request, pod.port = (
            request["gpuTypeId"],
            fault,
            request,
            free_port(),
        )
        pod.price = self.prices[pod.gpu] * (3 if fault == "dearer than offered" else 1)
        self.most_at_once = max(self.most_at_once, len(self.alive))
        env = {each["key"]: each["value"] for each in request["env"]}
        env |= {"RUNPOD_API_BASE_URL": self.url, "RUNPOD_POD_ID": pod.id}
        if fault != "no key of its own":
            env["RUNPOD_API_KEY"] = f"pod-{pod.id}"
        if fault not in ("refuses ssh", "endless pull"):
            start = self._starter.submit(self.machines.start, request["dockerArgs"], env, pod.port)
            pod.process = start.result()
        if fault == "error but made":
            raise ValueError("Something went wrong. Please try again later or contact support.")
        return {"id": pod.id}

    def _end(self, id, key):
        if self.refuse_ending:
            self.refuse_ending -= 1
            raise ValueError("Something went wrong.")
        for pod in self.alive:
            if pod.id == id and key in (KEY, f"pod-{id}"):
                pod.kill()
                pod.ended, pod.ended_by = time.time(), "account" if key == KEY else "itself"
                return
        raise ValueError("pod not found to terminate")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"]
        key = self.headers["Authorization"].removeprefix("Bearer ")
        if key != KEY and not key.startswith("pod-"):
            return self.reply(401)
        if self.cloud.outage:
            self.cloud.outage -= 1
            return self.reply(502, "<html>Bad gateway</html>")
        answer, fault = self.cloud.execute(query, key)
        if fault == "not json":
            return self.reply(502, "<html>Bad gateway</html>")
        # A pod that has ended itself is not there to hear the answer.
        if "no answer" not in str(fault) and (key == KEY or "errors" in answer):
            return self.reply(200, json.dumps(answer))
        return None

    def do_GET(self):
        self.reply(200, '{"token": "anonymous"}')

    def do_HEAD(self):
        if self.headers["Authorization"] != "Bearer anonymous":
            return self.reply(401, WWW_Authenticate=f'Bearer realm="{self.cloud.url}/token"')
        return self.reply(200 if self.path == "/v2/prime-rl/manifests/v0.8.0" else 404)
