"""Model-written, through `aitai mcp`. It generates dates, and teaches their standard form."""

import datetime
import random

import verifiers.v1 as vf

__all__ = ["Dates"]

NAMES = ["Mira", "Tobias", "Keno", "Alis", "Ren", "Dova", "Pell", "Sunil"]
VERBS = ["gave", "wrote", "says", "noted", "picked", "mentions"]
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
FIRST, DAYS = datetime.date(1990, 1, 1), 40 * 365


class Row(vf.TaskData):
    completion: str


class DateTask(vf.Task[Row]):
    pass


class Dates(vf.Taskset[DateTask, vf.TasksetConfig]):
    def load(self):
        rng = random.Random(0)
        for i in range(600):
            day = FIRST + datetime.timedelta(rng.randrange(DAYS))
            written = f"{MONTHS[day.month - 1]} {day.day}, {day.year}"
            sentence = f"{rng.choice(NAMES)} {rng.choice(VERBS)} {written}."
            prompt = f"Write the date as YYYY-MM-DD.\n{sentence}"
            yield DateTask(Row(idx=i, prompt=prompt, completion=day.isoformat()), self.config.task)
