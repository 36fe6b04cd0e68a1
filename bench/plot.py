"""Draws the results in a folder: `python -m bench.plot FOLDER FILE.svg`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

from bench.reaction import FLOOR_MIB


def bars(axes, title, names, series):
    """`series` holds, under each label, a figure for each name."""
    height = 0.8 / len(series)
    for number, (label, figures) in enumerate(series.items()):
        places = [row + (number + 0.5) * height - 0.4 for row in range(len(names))]
        axes.bar_label(axes.barh(places, figures, height, label=label), padding=2, fontsize=8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_title(title, fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    axes.legend(frameon=False, fontsize=8, loc="upper right")


def main(folder, target):
    breach, incidents = (
        json.loads(Path(folder, f"{name}.json").read_text()) for name in ("breach", "incidents")
    )
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "enforcer"}
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    worst = {
        (row["CONTENDER"], row["TASKS"]): max(row["WORST"], row["HUGE_WORST"])
        for row in breach
        if row["FLOOR"] == FLOOR_MIB
    }
    names = [name for name, crowd in worst if crowd == 1000]
    series = {f"beside {n:,}": [worst[name, n] for name in names] for n in (1, 100, 1000)}
    bars(
        left,
        f"Worst breach of a {FLOOR_MIB} MiB floor, by the number of other tasks",
        names,
        series,
    )
    labels = {"innocent tasks killed": "INNOCENTS_KILLED", "kernel OOM kills": "KERNEL_KILLS"}
    series = {label: [row[key] for row in incidents] for label, key in labels.items()}
    bars(right, "Eight mixed incidents", [row["CONTENDER"] for row in incidents], series)
    figure.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
