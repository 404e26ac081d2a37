"""Outcomes, as they pass from a step's process to the summary."""

import json
import textwrap
from collections import Counter
from typing import NamedTuple

MARK = "result: "


class Result(NamedTuple):
    outcome: str
    name: str
    note: str = ""
    for_want_of_gpu: bool = False

    @classmethod
    def passed(cls, name, note=""):
        return cls("passed", name, note)

    @classmethod
    def failed(cls, name, why):
        return cls("failed", name, why)

    @classmethod
    def skipped(cls, name, why, for_want_of_gpu=False):
        return cls("skipped", name, why, for_want_of_gpu)

    def with_gpu_required(self):
        return self._replace(outcome="failed") if self.for_want_of_gpu else self

    def report(self):
        print(MARK + json.dumps(self), flush=True)


def reported_in(log):
    lines = (line.partition(MARK + "[") for line in log.splitlines())
    return [Result(*json.loads("[" + rest)) for _, found, rest in lines if found]


def summary(card, results, seconds):
    lines = [f"GPU: {card}"]
    for result in results:
        outcome = "FAILED" if result.outcome == "failed" else result.outcome
        note = result.note.strip()
        lines.append(f"{outcome:8} {result.name}")
        if note:
            lines.append(textwrap.indent(note, " " * 11))
    counts = Counter(result.outcome for result in results)
    totals = ", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "skipped"))
    return "\n".join([*lines, f"{totals}, in {seconds:.0f} s", ""])
