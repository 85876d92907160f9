"""The test server does check against Runpod's file. Run by `scripts/check-real runpod`."""

import httpx
import pytest

from pods.cloud import A40, KEY, Cloud

POD = {"name": "any", "image": "any", "gpu": {"id": A40}}


@pytest.mark.parametrize(
    ("method", "path", "body", "violation"),
    [
        ("POST", "/v2/pods", POD | {"terminateAfter": "1h"}, "terminateAfter"),
        ("POST", "/v2/pods", POD | {"gpu": {"id": A40, "minCudaVersion": "12"}}, "minCudaVersion"),
        ("GET", "/v2/catalog/gpus?include=STOCK", None, "STOCK"),
        ("GET", "/v2/pods?limit=1", None, "no parameter limit"),
        ("GET", "/v2/balance", None, "no GET /v2/balance"),
        ("GET", "/v2/pods", None, "'DEAD' is not one of"),
    ],
)
def test_a_request_or_reply_that_departs_from_the_file_fails_the_test(
    method, path, body, violation
):
    cloud = Cloud(image=None)
    cloud.script += ["no capacity"]
    cloud.add("any").status = "DEAD"
    httpx.request(method, cloud.url + path, json=body, headers={"Authorization": f"Bearer {KEY}"})
    with pytest.raises(AssertionError, match=violation):
        cloud.close()
