"""What a benchmark finds, and how that is printed."""

import statistics
from dataclasses import dataclass


@dataclass
class Row:
    """Medians of one run. The peer may be a limit, or rankmesh in a smaller job."""

    name: str
    ours: float
    peer: float
    target: float | None
    unit: str = "s"
    more_is_better: bool = False
    point: tuple[str, int] | None = None  # on the plot: the peer's name, and the bytes

    def ratio(self) -> float:
        return self.ours / self.peer if self.more_is_better else self.peer / self.ours


HEADING = "| work | rankmesh | peer | ratio | target |\n|---|---|---|---|---|"


def as_line(runs: list[Row]) -> str:
    """One row's runs, in Markdown: the median of each figure, and the range of their ratio."""
    name, unit, target = runs[0].name, runs[0].unit, runs[0].target
    ours = _quantity(statistics.median(run.ours for run in runs), unit)
    peer = _quantity(statistics.median(run.peer for run in runs), unit)
    ratios = sorted(round(run.ratio(), 2) for run in runs)
    span = " to ".join(dict.fromkeys(map(_number, (ratios[0], ratios[-1]))))
    verdict = "" if target is None else f"{target:g}"
    if misses := sum(ratio < (target or 0) for ratio in ratios):
        verdict += f", **missed** in {misses} of {len(runs)}"
    return f"| {name} | {ours} | {peer} | {span} | {verdict} |"


def as_record(runs: list[Row]) -> dict[str, object]:
    ratios = [run.ratio() for run in runs]
    return {"name": runs[0].name, "ratio": min(ratios), "ratios": ratios, "target": runs[0].target}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _quantity(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{_number(value)} {unit}".rstrip()
