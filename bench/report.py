"""Putting a run into the manual."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from bench.measuring import Row

DOCS = Path(__file__).parents[1] / "docs"
HEAD = "| Measure | Ours | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|"
_MET, _MISSED = "#2a7f62", "#c8453b"


def write(name: str, rows: list[Row]) -> None:
    page, table = DOCS / "performance.md", "\n".join([HEAD, *map(str, rows)])
    text, count = re.subn(
        rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", lambda _: table + "\n", page.read_text("utf-8"), count=1
    )
    assert count == 1, f"{page} has no place for {name}"
    page.write_text(text, "utf-8")


def plot(rows: list[Row]) -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    frames, reads = figure.subplots(1, 2)
    for label, times in {label: times for row in rows for label, times in (row.samples or {}).items()}.items():
        frames.plot([100 * n / len(times) for n in range(len(times))], [1000 * t for t in sorted(times)], label=label)
    frames.axhline(1000 / 60, color="grey", linestyle=":")
    frames.set(
        title="The flying game (dotted: a 60 Hz frame)", xlabel="Frames, quickest first (%)", ylabel="ms", ylim=(8, 30)
    )
    frames.legend(frameon=False)
    raced = [row for row in rows if row.measure.startswith(("Open and read", "The same, at the"))][::-1]
    labels = [row.beside.partition(":")[0] + " " * ("best" in row.measure) for row in raced]
    bars = reads.barh(
        labels, [row.ratio for row in raced], color=[_MET if row.ratio >= 1 else _MISSED for row in raced]
    )
    reads.bar_label(bars, fmt="%.2f", padding=3)
    reads.axvline(1, color="grey", linestyle=":")
    reads.set(title="Reading 1024×1024: our speed over theirs", xscale="log")
    reads.margins(x=0.15)
    figure.savefig(DOCS / "performance.png", dpi=90)
