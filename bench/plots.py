"""Latency and bandwidth against size, on one node and over TCP."""

from pathlib import Path

from matplotlib import pyplot, ticker  # type: ignore[import-not-found, unused-ignore]

from comparisons import NODE, TCP, in_turn, trial_of

# A measure's title, the unit of its axis, and the factor that leads there.
MEASURES = {"latency": ("put and quiet", "µs", 1e-3), "bandwidth": ("stream of puts", "GB/s", 1)}
SIZES = {8: "8 B", 128: "128 B", 2 << 10: "2 KiB", 32 << 10: "32 KiB", 1 << 20: "1 MiB"}


def plot_sizes(rounds: int, path: Path) -> None:
    figure, grid = pyplot.subplots(2, 2, figsize=(9, 6.5), sharex=True, layout="constrained")
    for row, (route, systems) in zip(grid, {"One node": NODE, "TCP": TCP}.items()):
        series = in_turn([trial_of(system, "bench/sizes.c", []) for system in systems], rounds)
        for axes, (measure, (title, unit, factor)) in zip(row, MEASURES.items()):
            for system, figures, marker in zip(systems, series, "os^dvpx*"):
                points = [
                    (int(case.removeprefix(f"{measure}_")), point.value * factor)
                    for case, point in figures.items()
                    if case.startswith(measure)
                ]
                axes.loglog(*zip(*points), marker=marker, markersize=3, label=system.name)
            better = "lower" if measure == "latency" else "higher"
            axes.set(title=f"{route}: {title}", ylabel=f"{unit} ({better} is better)")
            axes.set_xticks(list(SIZES), list(SIZES.values()))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
            axes.legend()
    figure.supxlabel("size of one put", fontsize="medium")
    figure.savefig(path, dpi=100)
