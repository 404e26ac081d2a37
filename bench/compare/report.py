"""Summaries as Markdown and as a chart."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def _number(value: float | None) -> str:
    """To three significant figures."""
    if value is None:
        return ""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def markdown(name: str, summary: dict[str, Any]) -> str:
    lines = [
        f"| `{name}`: {summary['title']} | {summary['unit']} | p50 µs | p99 µs | Cores | Peak MB |",
        "|---|---|---|---|---|---|",
    ]
    for label, side in summary["sides"].items():
        figures = (_number(side[key]) for key in ("median", "p50_us", "p99_us", "cores", "peak_mb"))
        lines.append(f"| {label} | {' | '.join(figures)} |")
    lines.append("")
    for target in summary["targets"]:
        low, high = map(_number, target["range"])
        lines.append(
            f"- {'Met' if target['met'] else 'Missed'}: {target['side']} is "
            f"{_number(target['ratio'])} times as fast as {target['against']} ({low} to {high}), "
            f"and the target is {target['at_least']:g}."
        )
    if (most := summary["at_most"]) is not None:
        met = summary["sides"]["Forebay"]["median"] <= most
        lines.append(f"- {'Met' if met else 'Missed'}: the target is at most {_number(most)}.")
    if summary["stolen_cores"] > 0.1:
        lines.append(f"- Disturbed: the host took {_number(summary['stolen_cores'])} cores away.")
    return "\n".join(lines).rstrip() + "\n"


def draw_chart(summaries: dict[str, dict[str, Any]], path: Path) -> None:
    columns = min(2, len(summaries))
    rows = math.ceil(len(summaries) / columns)
    figure = Figure((6.5 * columns, 1.7 * rows), layout="constrained")
    for place, summary in enumerate(summaries.values(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        medians = {label: side["median"] for label, side in summary["sides"].items()}
        colours = ["#1f6fb2" if label.startswith("Forebay") else "#aaaaaa" for label in medians]
        bars = axes.barh(list(medians), list(medians.values()), color=colours)
        axes.bar_label(bars, list(map(_number, medians.values())), padding=3, fontsize=8)
        better = "more" if summary["more_is_better"] else "less"
        title = f"{summary['title']}\n{summary['unit']}, {better} is better"
        axes.set_title(title, loc="left", fontsize=9)
        axes.set(xticks=[], xlim=(0, 1.2 * max(medians.values())), ylim=(len(medians) - 0.5, -0.5))
        axes.tick_params(labelsize=8, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=80)
