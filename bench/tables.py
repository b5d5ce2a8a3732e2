"""Summarises the rows of one or more runs, as Markdown tables or as records for JSON."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import TypeVar

from rows import Budget, Comparison, Measurement, RelativeLimit, Row

Kind = TypeVar("Kind", Comparison, Budget, Measurement)


def as_markdown(rows: Sequence[Row]) -> str:
    """Returns a table for each kind of row that occurs. A figure is the median of its runs."""
    tables = [
        _table(
            "Comparisons with peers (a ratio above 1 means that rankmesh wins)",
            ["work", "rankmesh", "peer", "peer's figure", "ratio", "target"],
            map(_comparison_cells, _runs_of(Comparison, rows)),
        ),
        _table(
            "Budgets (limits that we set ourselves)",
            ["work", "rankmesh", "limit", "share of the limit", "result"],
            map(_budget_cells, _runs_of(Budget, rows)),
        ),
        _table(
            "Other measurements",
            ["work", "figure"],
            map(_measurement_cells, _runs_of(Measurement, rows)),
        ),
    ]
    return "\n\n".join(filter(None, tables))


def as_progress(row: Row) -> str:
    """Returns one line that shows a single run's row while the benchmarks are still running."""
    match row:
        case Comparison():
            return "comparison: " + " | ".join(filter(None, _comparison_cells([row])))
        case Budget():
            return "budget: " + " | ".join(filter(None, _budget_cells([row])))
        case Measurement():
            return "measurement: " + " | ".join(_measurement_cells([row]))


def as_records(rows: Sequence[Row]) -> list[dict[str, object]]:
    """Returns a record for each line of the tables. Its lists have an entry for each run."""
    return [
        *map(_comparison_record, _runs_of(Comparison, rows)),
        *map(_budget_record, _runs_of(Budget, rows)),
        *map(_measurement_record, _runs_of(Measurement, rows)),
    ]


def _runs_of(kind: type[Kind], rows: Iterable[Row]) -> list[list[Kind]]:
    """Selects the rows of one kind, and groups those that repeat the same measurement."""
    runs: defaultdict[object, list[Kind]] = defaultdict(list)
    for row in rows:
        if isinstance(row, kind):
            runs[row.name, getattr(row, "peer", None)].append(row)
    return list(runs.values())


def _table(title: str, columns: list[str], cells: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(line)} |" for line in [columns, *cells]]
    if len(lines) == 1:
        return ""
    return "\n".join([f"## {title}", "", lines[0], "|---" * len(columns) + "|", *lines[1:]])


def _comparison_cells(runs: list[Comparison]) -> list[str]:
    first = runs[0]
    ratios = sorted(round(run.ratio(), 2) for run in runs)
    return [
        first.name,
        _median((run.ours for run in runs), first.unit),
        first.peer.value,
        _median((run.theirs for run in runs), first.unit),
        _span([_number(ratio) for ratio in ratios]) + (", a **loss**" if ratios[-1] < 1 else ""),
        "" if first.target is None else f"{first.target:g}, {_result(runs)}",
    ]


def _budget_cells(runs: list[Budget]) -> list[str]:
    percents = sorted(used for run in runs if (used := run.percent_used()) is not None)
    return [
        runs[0].name,
        _median((run.ours for run in runs), runs[0].unit),
        _limit(runs),
        _span([f"{percent}%" for percent in percents]),
        _result(runs),
    ]


def _measurement_cells(runs: list[Measurement]) -> list[str]:
    return [runs[0].name, _median((run.value for run in runs), runs[0].unit)]


def _limit(runs: list[Budget]) -> str:
    """Formats the limit, and for a relative one also the arithmetic that gives it."""
    unit = runs[0].unit
    limit = _median((float(run.limit) for run in runs), unit)
    relative = [run.limit for run in runs if isinstance(run.limit, RelativeLimit)]
    if not relative:
        return limit
    rule = relative[0]
    if (rule.times, rule.plus) == (1, 0):
        return f"{limit} ({rule.label})"
    times = f"{_number(rule.times)} \N{MULTIPLICATION SIGN} " if rule.times != 1 else ""
    baseline = _median((each.baseline for each in relative), unit)
    plus = f" + {_quantity(rule.plus, unit)}" if rule.plus else ""
    return f"{limit} = {times}{baseline} ({rule.label}){plus}"


def _result(runs: Sequence[Comparison | Budget]) -> str:
    misses = sum(not run.met() for run in runs)
    return f"**missed** in {misses} of {len(runs)}" if misses else "met"


def _comparison_record(runs: list[Comparison]) -> dict[str, object]:
    ratios = [run.ratio() for run in runs]
    return {
        "kind": "comparison",
        "name": runs[0].name,
        "peer": runs[0].peer.value,
        "ratio": min(ratios),
        "ratios": ratios,
        "target": runs[0].target,
    }


def _budget_record(runs: list[Budget]) -> dict[str, object]:
    return {
        "kind": "budget",
        "name": runs[0].name,
        "unit": runs[0].unit,
        "values": [run.ours for run in runs],
        "limits": [float(run.limit) for run in runs],
        "met": all(run.met() for run in runs),
    }


def _measurement_record(runs: list[Measurement]) -> dict[str, object]:
    return {
        "kind": "measurement",
        "name": runs[0].name,
        "unit": runs[0].unit,
        "values": [run.value for run in runs],
    }


def _span(ascending: list[str]) -> str:
    """Formats a range as "first to last", or as one value if the two are the same."""
    return " to ".join(dict.fromkeys(ascending[:1] + ascending[-1:]))


def _median(values: Iterable[float], unit: str) -> str:
    return _quantity(median(values), unit)


def _quantity(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{_number(value)} {unit}".rstrip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
