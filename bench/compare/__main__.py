"""Runs Forebay, its peers and the bare ceilings in turn, and writes JSON, a table and a chart."""

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from compare import peers, report, runner
from compare.flags import parse_flags
from compare.model import Side
from compare.summary import summarise
from compare.workloads import WORKLOADS


def _machine() -> dict[str, Any]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
    }


def main() -> None:
    flags = parse_flags()
    chosen = [workload for workload in WORKLOADS if workload.name in flags.names] or WORKLOADS

    def takes_part(side: Side) -> bool:
        return side.is_forebay or (side.peer or "ceilings") not in flags.without

    needed = {side.peer for workload in chosen for side in workload.sides if takes_part(side)}
    # This installs them, before anything is timed.
    versions = {peer or "forebay": peers.versions_in(peer) for peer in needed}
    method = {"runs": flags.runs, "seconds": flags.seconds, "share": flags.share}
    summaries: dict[str, dict[str, Any]] = {}
    for workload in chosen:
        sides = list(filter(takes_part, workload.sides))
        runs = min(flags.runs, workload.most_runs or flags.runs)
        logs = flags.out / "logs" / workload.name
        readings = runner.alternate(sides, runs, flags.seconds, flags.share, logs)
        summaries[workload.name] = summarise(workload.cut_down(flags.share), readings)
        print(report.markdown(workload.name, summaries[workload.name]), flush=True)

        # After each, so that a later failure loses nothing.
        results = {"machine": _machine(), "versions": versions, **method, "workloads": summaries}
        (flags.out / "results.json").write_text(json.dumps(results, indent=1))
        tables = (report.markdown(name, summary) for name, summary in summaries.items())
        (flags.out / "results.md").write_text("\n".join(tables))
    report.draw_chart(summaries, flags.out / "results.png")
    print(f"Wrote results.json, results.md and results.png in {flags.out}")


if __name__ == "__main__":
    main()
