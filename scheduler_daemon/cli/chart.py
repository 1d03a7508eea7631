import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from scheduler_daemon.analysis.simulation import Outcome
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
        figure = Figure(figsize=(13, 4.2), layout="constrained")
        rejected, use, sizes = figure.subplots(1, 3)
        vcpus = sorted({size.vcpus for outcome in outcomes.values() for size in outcome.rejected})
        lines, width = [], 0.8 / len(outcomes)
        for number, outcome in enumerate(outcomes.values()):
            days = [moment.time / 86400 for moment in outcome.timeline]
            lines += rejected.plot(days, [moment.rejected_vcpus for moment in outcome.timeline])
            use.plot(days, [100 * moment.use["VCPU"] for moment in outcome.timeline])
            lost: Counter[int] = Counter()
            for size, count in outcome.rejected.items():
                lost[size.vcpus] += size.vcpus * count
            places = [place - 0.4 + width * (number + 0.5) for place in range(len(vcpus))]
            sizes.bar(places, [lost[each] for each in vcpus], width, color=lines[-1].get_color())
        rejected.set(title="Rejected vCPUs so far", xlabel="Days")
        use.set(title="vCPUs in use, % of capacity", xlabel="Days")
        sizes.set(title="Rejected vCPUs by size", xlabel="vCPUs of the request")
        sizes.set_xticks(range(len(vcpus)), list(map(str, vcpus)))
        rejected.legend(lines, list(map(printable, outcomes)), frameon=False)
        figure.suptitle(printable(title))
        figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    replace_file(path, picture.getvalue(), new_mode=0o666)
