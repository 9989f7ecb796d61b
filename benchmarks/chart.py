"""Draws the chart in docs/performance.md: python -m benchmarks.chart results.json chart.svg"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(results, output):
    groups = json.loads(Path(results).read_text())
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for row, cases in enumerate(groups.values()):
        ratios = [times["native"] / times["jindex"] for times in cases.values()]
        dots = axes.scatter(ratios, [row] * len(ratios), 22, "#2a78d6", alpha=0.45, linewidths=0)
        mean = axes.scatter(statistics.geometric_mean(ratios), row, 200, "black", marker="|")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="native time / jindex time (right of 1 is faster)")
    axes.set_yticks(range(len(groups)), list(groups))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend([dots, mean], ["one case", "geometric mean"], loc="lower right", frameon=False)
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
