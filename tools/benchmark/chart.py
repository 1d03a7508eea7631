"""Latency against the size of the fleet."""

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter


def draw(path, milliseconds):
    """`milliseconds` has for each line its median by number of hosts."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, points in milliseconds.items():
        sizes = sorted(points)
        axes.loglog(sizes, [points[size] for size in sizes], marker="o", label=name)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(title="Median latency with one caller", xlabel="Hosts", ylabel="Milliseconds")
    axes.set_ylim(bottom=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)
