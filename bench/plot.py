"""A run's figures as bars, one panel for each unit, with their ranges and targets."""

from pathlib import Path

from bench.suite import Measurement, SuiteRun

_COLOURS = {None: "#7f8fa6", True: "#2e8b57", False: "#c0392b"}


def plot(run: SuiteRun, path: Path) -> None:
    """Raises ImportError without matplotlib."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels: dict[str, list[Measurement]] = {}
    shown = [result for result in run.results if not run.plotted or result.id in run.plotted]
    for result in shown:
        panels.setdefault(result.unit, []).append(result)
    figure = Figure(figsize=(8, 0.5 + 0.25 * len(shown) + 0.5 * len(panels)), layout="constrained")
    figure.suptitle(f"{run.title}: green meets its target (|), red misses it", fontsize=10)
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=[len(each) for each in panels.values()])
    for (axes,), (unit, results) in zip(grid, panels.items(), strict=True):
        spread = [[r.value - min(r.samples) for r in results], [max(r.samples) - r.value for r in results]]
        names, values = [r.name for r in results], [r.value for r in results]
        bars = axes.barh(names, values, xerr=spread, color=[_COLOURS[r.met] for r in results])
        axes.bar_label(
            bars,
            [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values],
            padding=4,
            fontsize=8,
        )
        for row, result in enumerate(results):
            if result.target is not None:
                axes.vlines(result.target, row - 0.5, row + 0.5, colors="black")
        axes.set_xlabel(unit, fontsize=8, labelpad=1)
        axes.tick_params(labelsize=8)
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": run.title}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
