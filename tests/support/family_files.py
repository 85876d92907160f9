"""A family in a file, whose scorer a test can write."""

SOURCE = """\
import os, random, time
from aitai import Family, Item
from aitai_families import plain_job, task_from
from kinds import KINDS

def items(rng):
    return [Item(f"{rng.random()} say {w}", w) for w in rng.choices(KINDS, k=12)]

class Words(Family):
    def score(self, item, reply):
        return SCORE
    def task(self, seed, level):
        return task_from(items(random.Random(seed)), level, "Say it.", "It is")
    def hidden(self, seed, level, rng):
        return items(rng)
    def specification(self, seed, level):
        return "Say the last word."
    reference_job = staticmethod(plain_job)

family = Words()
"""


def write_family(path, score="float(reply.strip() == item.answer)", kinds=("up", "down")):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("kinds.py").write_text(f"KINDS = {kinds!r}\n")
    path.write_text(SOURCE.replace("SCORE", score))
    return str(path)
