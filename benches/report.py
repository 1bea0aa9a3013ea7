"""Puts one run's figures into docs/performance.md's table, and draws docs/scoreboard.svg.

    python3 benches/report.py SCOREBOARD.json PEERS.json

It keeps each row's words as the table has them. It needs matplotlib.
"""

import argparse
import json
import re
from pathlib import Path
from typing import TypeAlias

import matplotlib
from matplotlib.figure import Figure

# Microseconds, by contender and then by the row's id.
Times: TypeAlias = dict[str, dict[str, float]]

DOCS = Path(__file__).resolve().parent.parent / "docs"
PEERS = ("PyTorch", "CuPy", "JAX")
TIMES = [f"{name}, µs" for name in (*PEERS, "Baseline", "linflow")]
COLUMNS = ["Row", "Work", "Baseline", *TIMES, "Ratio"]
COLOURS = {
    "linflow": "#d1495b",
    "Baseline": "#30343f",
    "nalgebra": "#8d6cab",
    "PyTorch": "#00798c",
    "CuPy": "#edae49",
    "JAX": "#6a994e",
}
LEGEND = {
    "Baseline": "NVIDIA's libraries",
    "nalgebra": "nalgebra, on 16 cores, or 1 for one update",
    "PyTorch": "PyTorch, batched by hand",
    "CuPy": "CuPy, batched by hand",
    "JAX": "JAX, with jit and vmap",
}
PROGRAMS = {
    "kalman/4096": "A program: 4,096 Kalman updates",
    "riccati/4096": "A program: 4,096 Riccati passes",
    "ekf/65536": "A program: 65,536 EKF steps",
    "kalman/1": "A program: one Kalman update",
}
CHARTED = {
    **PROGRAMS,
    "join/16": "64 separate Cholesky solves, n=16",
    "join/128": "64 separate Cholesky solves, n=128",
    "batch/32": "A batch of 4,096, n=32",
    "cg/2d-512": "CG, 262,144 unknowns",
    "gemm/4096": "A product, n=4096",
    "fft/1048576": "An FFT of 2²⁰",
}


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def rewrite(line: str, times: Times) -> str:
    """Gives a line of the table new figures, and leaves any other line as it is."""
    found = re.fullmatch(r"\| `([^`]+)` \| ([^|]*) \| ([^|]*) (?:\|[^|]*){6}\|", line)
    if not found:
        return line
    row, work, baseline = found.groups()
    if row not in times["linflow"]:
        raise SystemExit(f"the run has no row {row}; the table must be one whole run")
    ours, theirs = times["linflow"][row], times["Baseline"][row]
    figures = [*(times[name].get(row) for name in PEERS), theirs, ours, theirs / ours]
    return f"| `{row}` | {' | '.join([work, baseline, *map(figure, figures)])} |"


def draw(times: Times, device: str, path: Path) -> None:
    baseline = times["Baseline"]
    times = {
        **times,
        "nalgebra": {row: baseline[row] for row in PROGRAMS},
        "Baseline": {row: time for row, time in baseline.items() if row not in PROGRAMS},
    }
    chart = Figure(figsize=(8, 8))
    # A viewer may draw the labels in a wider font.
    chart.set_layout_engine("constrained", w_pad=0.2)
    axes = chart.subplots()
    present = {row: [name for name in COLOURS if row in times[name]] for row in CHARTED}
    for name, colour in COLOURS.items():
        rows = [(k, row) for k, row in enumerate(CHARTED) if row in times[name]]
        ratios = [times[name][row] / times["linflow"][row] for _, row in rows]
        places = [k + 0.21 * (present[row].index(name) - 1.5) for k, row in rows]
        bars = axes.barh(places, ratios, 0.2, color=colour, label=LEGEND.get(name, name))
        if name == "linflow":
            labels = [f"{figure(times[name][row])} µs" for _, row in rows]
        else:
            labels = [f"{ratio:.{(ratio < 10) + (ratio < 1)}f}×" for ratio in ratios]
        axes.bar_label(bars, labels, padding=3, fontsize=7)
    axes.set_xscale("log")
    axes.set_xlim(left=0.04)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("Time, as a multiple of linflow's (log scale; shorter is faster)")
    axes.set_yticks(range(len(CHARTED)), list(CHARTED.values()))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(re.sub(r"^cuda:\d+ \((.*)\)$", r"\1", device), loc="left")
    chart.legend(loc="outside lower center", ncols=2, frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "linflow"}):
        chart.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description="Updates the scoreboard's table and chart.")
    parser.add_argument("scoreboard", type=Path)
    parser.add_argument("peers", type=Path)
    options = parser.parse_args()
    run, peers = (json.loads(path.read_text()) for path in (options.scoreboard, options.peers))
    timed = [row for row in run["rows"] if "ours_us" in row]
    times: Times = {
        "linflow": {row["id"]: row["ours_us"] for row in timed},
        "Baseline": {row["id"]: row["baseline_us"] for row in timed},
        **{name: peers.get(name, {}).get("us", {}) for name in PEERS},
    }
    page = DOCS / "performance.md"
    lines = page.read_text(encoding="utf-8").split("\n")
    head = next(k for k, line in enumerate(lines) if line.startswith("| Row | Work |"))
    lines[head : head + 2] = [f"| {' | '.join(COLUMNS)} |", "|---" * len(COLUMNS) + "|"]
    page.write_text("\n".join(rewrite(line, times) for line in lines), encoding="utf-8")
    draw(times, run["device"], DOCS / "scoreboard.svg")


if __name__ == "__main__":
    main()
