"""Stands in for prime-rl's programs, keeping to their command lines, files and routes.

A test steers them through files in the folder $STANDIN, and reads what they saw in its `seen`.
"""

import json
import os
import sys
import tomllib
from pathlib import Path

CONTROL = Path(os.environ["STANDIN"])


def config():
    assert sys.argv[1] == "@"
    return tomllib.loads(Path(sys.argv[2]).read_text("utf-8"))


def asked(name):
    return (CONTROL / name).exists()


def note(program, **facts):
    facts |= {"program": program, "pid": os.getpid(), "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}
    with (CONTROL / "seen").open("a") as file:
        file.write(json.dumps(facts) + "\n")


def folder_of(model):
    if Path(model).is_dir():
        return Path(model)
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(model, "config.json")).parent
