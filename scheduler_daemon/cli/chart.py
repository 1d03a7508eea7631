import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.plan import MovePlan, share_used
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.simulation import Outcome
from scheduler_daemon.cli.output import counted
from scheduler_daemon.formats.output_file import replace_file
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import printable

_FORMATS = (".png", ".svg", ".pdf")
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def check_chart_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidInput(f"--chart: the name must end in one of {', '.join(_FORMATS)}")
    if not path.parent.is_dir():
        raise InvalidInput(f"--chart: {path.parent} is not a directory")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InvalidInput('--chart needs the extra "charts": pip install ".[charts]"') from None


def draw_chart(path: Path, title: str, outcomes: Mapping[str, Outcome]) -> None:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(_STYLE):
        figure = Figure(figsize=(16, 4.2), layout="constrained")
        rejected, use, memory, sizes = figure.subplots(1, 4)
        vcpus = sorted({size.vcpus for outcome in outcomes.values() for size in outcome.rejected})
        lines, width = [], 0.8 / len(outcomes)
        for number, outcome in enumerate(outcomes.values()):
            days = [moment.time / 86400 for moment in outcome.timeline]
            lines += rejected.plot(days, [moment.rejected_vcpus for moment in outcome.timeline])
            use.plot(days, [100 * moment.use["VCPU"] for moment in outcome.timeline])
            memory.plot(days, [100 * moment.use["MEMORY_MB"] for moment in outcome.timeline])
            lost: Counter[int] = Counter()
            for size, count in outcome.rejected.items():
                lost[size.vcpus] += size.vcpus * count
            places = [place - 0.4 + width * (number + 0.5) for place in range(len(vcpus))]
            sizes.bar(places, [lost[each] for each in vcpus], width, color=lines[-1].get_color())
        rejected.set(title="Rejected vCPUs so far", xlabel="Days")
        use.set(title="vCPUs in use, % of capacity", xlabel="Days")
        memory.set(title="Memory in use, % of capacity", xlabel="Days")
        sizes.set(title="Rejected vCPUs by size", xlabel="vCPUs of the request")
        sizes.set_xticks(range(len(vcpus)), list(map(str, vcpus)))
        rejected.legend(lines, list(map(printable, outcomes)), frameon=False)
        figure.suptitle(printable(title))
        _save(figure, path)


def draw_fill(path: Path, planner: Planner, plan: MovePlan) -> None:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(_STYLE):
        figure = Figure(figsize=(11, 4.2), layout="constrained")
        for axes, (name, word) in zip(
            figure.subplots(1, 2), (("VCPU", "vCPUs"), ("MEMORY_MB", "Memory")), strict=True
        ):
            for label, draft in (("Before", Draft(planner)), ("After", plan.after)):
                fill = sorted(100 * share_used(draft.fleet, name), reverse=True)
                axes.stairs(
                    fill,
                    label=label,
                    fill=label == "Before",
                    alpha=0.35 if label == "Before" else 1,
                    linewidth=2,
                )
            axes.set(title=f"{word} in use, % of each host's capacity", xlabel="Hosts, from the fullest")
            axes.xaxis.get_major_locator().set_params(integer=True)
            axes.legend(frameon=False)
        figure.suptitle(f"The hosts' fill before and after {counted(plan.after.moved_instances, 'move')}")
        _save(figure, path)


def _save(figure: Any, path: Path) -> None:
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    replace_file(path, picture.getvalue(), new_mode=0o666)
