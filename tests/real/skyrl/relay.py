"""Lets the Tinker SDK 0.43 talk to SkyRL 0.4.0, which is written for 0.25. It changes no number.

The two differ in two places. The newer SDK makes a model and loads its weights in one request, and
names that model itself. It also wants an id for each sequence that it samples.
"""

import json
import secrets
import threading
from http.server import ThreadingHTTPServer

import httpx
from tinker.proto import tinker_public_pb2 as proto

from tinkering.server import Handler as Base


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.skyrl = httpx.Client(base_url=upstream, timeout=600, trust_env=False)
        self.routes = []
        """The last part of each request's path, in order."""
        self.before = lambda route: None
        """Called before each request is passed on."""
        self._models = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A killed client is part of the check."""

    def older(self, route, body):
        """The request as the older SDK would have sent it."""
        if route == "forward_backward":
            request = proto.ForwardBackwardRequest.FromString(body)
            request.model_id = self._models.get(request.model_id, request.model_id)
            return request.SerializeToString()
        fields = json.loads(body or "{}")
        if route == "load_weights" and not fields.get("model_id"):
            fields["model_id"] = f"{fields['session_id']}:train:{fields['model_seq_id']}"
            self._models[fields["model_id"]] = self._create(fields["session_id"], fields["path"])
        if fields.get("model_id") in self._models:
            return json.dumps(fields | {"model_id": self._models[fields["model_id"]]}).encode()
        return body

    def _create(self, session, path):
        """An empty model of the shape that the weights at `path` have."""
        saved = self._post("weights_info", tinker_path=path)
        shape = {"base_model": saved["base_model"], "lora_config": {"rank": saved["lora_rank"]}}
        model = self._post("create_model", session_id=session, **shape)
        self._post("retrieve_future", request_id=model["request_id"])
        return model["model_id"]

    def _post(self, route, **fields):
        return self.skyrl.post(f"/api/v1/{route}", json=fields).raise_for_status().json()


class Handler(Base):
    def pass_on(self):
        relay, route, body = self.server, self.path.rpartition("/")[2], self._body()
        relay.before(route)
        relay.routes.append(route)
        headers = {
            key: self.headers[key] for key in ("Content-Type", "Accept") if self.headers[key]
        }
        reply = relay.skyrl.request(
            self.command, self.path, content=relay.older(route, body), headers=headers
        )
        content = reply.content
        if route == "asample" and reply.is_success:
            ids = [secrets.token_hex(8) for _ in range(json.loads(body)["num_samples"])]
            content = json.dumps(reply.json() | {"sample_sequence_ids": ids}).encode()
        self.send_response(reply.status_code)
        self.send_header("Content-Type", reply.headers.get("Content-Type", "text/plain"))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = pass_on
