"""Ends the pod that it runs in, with the key that Runpod gives each pod for itself."""

import json
import os
import sys
import urllib.request


def end() -> None:
    url = os.environ.get("RUNPOD_API_BASE_URL", "https://api.runpod.io") + "/graphql"
    target = f"(input: {{podId: {json.dumps(os.environ['RUNPOD_POD_ID'])}}})"
    headers = {
        "Authorization": f"Bearer {os.environ['RUNPOD_API_KEY']}",
        "Content-Type": "application/json",
        # Runpod's front end turns away urllib's own name.
        "User-Agent": "aitai",
    }
    # Should the pod not be allowed to end itself, stopping at least gives up the GPU.
    for mutation in (f"podTerminate{target}", f"podStop{target} {{ id }}"):
        body = json.dumps({"query": f"mutation {{ {mutation} }}"}).encode()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(url, body, headers), None, 30
            ) as reply:
                if "errors" not in json.load(reply):
                    return
        except Exception as error:
            sys.stderr.write(f"aitai: {mutation} failed: {error!r}\n")


if __name__ == "__main__":
    if not (os.environ.get("RUNPOD_API_KEY") and os.environ.get("RUNPOD_POD_ID")):
        sys.exit("Runpod gave the pod no key.")
    if sys.argv[1] == "end":
        end()
