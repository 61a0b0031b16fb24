"""From a row for each point and seed to one tidy table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from experiments.common.intervals import with_intervals
from experiments.common.rows import Row, row
from experiments.sweeps.grouping import Point
from experiments.sweeps.tasks import PointResult


def point_rows(
    points: Sequence[Point], finished: Sequence[PointResult], axes: Collection[str]
) -> list[list[Row]]:
    """Each point's rows, led by its values of `axes` and its seed. One that failed has its `error`.

    Where a result has an axis's name and another value, as a measured rate does beside the one
    that was asked for, it becomes `result_NAME`.
    """
    leads = [row({name: p.settings[name] for name in axes}, seed=p.seed) for p in points]
    by_point = [each.rows or [{"error": each.error}] for each in finished]
    clashes = {
        name
        for lead, rows in zip(leads, by_point, strict=True)
        for each in rows
        for name, value in lead.items()
        if each.get(name, value) != value
    }

    def renamed(each: Row) -> Row:
        return (
            {f"result_{k}" if k in clashes else k: x for k, x in each.items()} if clashes else each
        )

    return [[lead | renamed(r) for r in rows] for lead, rows in zip(leads, by_point, strict=True)]


def over_seeds(rows: Iterable[Row], by: Collection[str]) -> list[Row]:
    """One row for those that differ only in their `seed` and their numbers, counted as `seeds`.

    A number becomes its mean, and gains the half-width of its 95% interval as `_ci95`, unless no
    row's changes with the seed. Rows are matched by the keys in `by`, their text and their order.
    """
    groups, seen = defaultdict(list), Counter[tuple]()
    for each in rows:
        name = (*map(each.get, by), *(item for item in each.items() if isinstance(item[1], str)))
        seen[name, each.get("seed")] += 1
        groups[name, seen[name, each["seed"]] if "seed" in each else 0].append(each)
    changing: set[str] = set()
    for first, *others in groups.values():
        for each in others:
            changing.update(k for k in each.keys() - changing if each[k] != first.get(k))
    # An interval within one seed gives way to that over the seeds.
    dropped = {"seed", *(key for key in changing if key.endswith("_ci95"))}
    return [_merged(group, changing - dropped, dropped) for group in groups.values()]


def _merged(group: list[Row], changing: set[str], dropped: set[str]) -> Row:
    merged = {key: value for key, value in group[0].items() if key not in dropped}
    numbers = [key for key, x in merged.items() if key in changing and not isinstance(x, str)]
    samples = {key: [each.get(key) for each in group] for key in numbers}
    return merged | {"seeds": len(group)} | with_intervals(samples)
