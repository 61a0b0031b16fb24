"""One figure of a sweep against one of its axes, labelled for a paper."""

import contextlib
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from experiments.common.rows import Row
from experiments.common.tables import text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {
    "accuracy_benign": "Benign users' accuracy",
    "attacked_accuracy": "Accuracy under attack",
    "attacked_offload": "Offloaded under attack",
    "ece_after": "Calibration error",
    "epsilon": "Budget",
    "p99_benign_ms": "Benign p99 latency, ms",
    "refused_benign": "Benign offloads refused",
    "roc_auc": "ROC AUC",
}
_UNITS = {"_per_s": "a second", "_ms": "ms", "_s": "s", "_pj": "pJ", "_mj": "mJ", "_kb": "kB"}
_BUDGETS = ("epsilon", "adversarial_epsilon", "step_size")
_RATE = re.compile(
    "(^|_)(success|offload|accuracy|flagged|evaded|refused|missed|share|rate|ece|tpr|auc|f1)(_|$)"
)
_MOST_TICKS = 8


class Plot(NamedTuple):
    """The figure `y` against the axis `x`, with a curve for each combination of `curves`."""

    rows: Sequence[Row]
    x: str
    y: str
    curves: Sequence[str]

    @property
    def stem(self) -> str:
        """Its files' name, without a suffix."""
        return re.sub(r"[^\w-]", "_", f"{self.y}-by-{self.x}")

    def files(self) -> dict[str, bytes]:
        """The plot as `svg` and as `pdf`."""
        import matplotlib  # It is slow to import.

        from experiments.reports import drawing

        with matplotlib.rc_context({"text.parse_math": False}):  # Users' dollar signs stay text.
            axes = self.draw()
            longest = max(map(len, axes.get_legend_handles_labels()[1]), default=0)
            columns = min(4, max(1, 64 // (longest + 6))) if self.curves else 0
            return drawing.as_files(axes, ["svg", "pdf"], columns)

    def draw(self) -> "Axes":
        """Its curves, with their 95% intervals, on labelled axes."""
        from matplotlib.ticker import PercentFormatter

        from experiments.reports import drawing

        rows, x, y, _ = self
        places = distinct(rows, x)
        numbers = as_numbers(places)
        position = dict(zip(places, numbers or range(len(places)), strict=True))
        by_curve: dict[str, list[Row]] = {}
        for each in sorted(rows, key=lambda each: position[each.get(x)]):
            name = ", ".join(self._setting(key, each.get(key)) for key in self.curves)
            by_curve.setdefault(name, []).append(each)
        heights = [each[y] for each in rows if each.get(y) is not None]
        is_rate = bool(_RATE.search(y)) and all(0 <= height <= 1 for height in heights)
        axes = drawing.new_axes(_title(x))
        axes.set_ylabel(_title(y))
        for name, own in by_curve.items():
            xs, style = [position[each.get(x)] for each in own], "o-" if numbers else "o"
            ys, reach = _with_reach(own, y, is_rate)
            axes.errorbar(xs, ys, reach, fmt=style, markersize=3, elinewidth=1, label=name)
        for name, shown in (("x", numbers), ("y", [] if is_rate else heights)):
            if shown and 0 < 30 * min(shown) < max(shown) and np.median(shown) < max(shown) / 4:
                drawing.logarithmic(axes, name)
        if is_rate and not y.endswith(("auc", "f1")):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if not numbers:
            axes.set_xticks(range(len(places)), map(name_of, places), rotation=20, ha="right")
        elif self._is_in_levels(x):
            ticks = _apart(sorted(numbers), axes.get_xscale() == "log")
            axes.set_xticks(ticks, map(_in_levels, ticks))
        return axes

    def _is_in_levels(self, key: str) -> bool:
        return key in _BUDGETS and all(each.get("norm") != "l2" for each in self.rows)

    def _setting(self, key: str, value: Any) -> str:
        """A name, such as a policy's, stands alone. A number or a switch says what it sets."""
        if value is None or isinstance(value, bool):
            return f"{_title(key)}: {'default' if value is None else 'on' if value else 'off'}"
        if not (number := as_numbers([value])):
            return str(value)
        return (
            f"{_title(key)}: {_in_levels(*number) if self._is_in_levels(key) else name_of(value)}"
        )


def as_numbers(values: Sequence[Any]) -> list[float]:
    """The values as floats, or an empty list unless each is a number or a fraction."""
    with contextlib.suppress(ValueError, ZeroDivisionError):
        parts = (str(value).partition("/") for value in values)
        return [float(Fraction(above) / Fraction(below or 1)) for above, _, below in parts]
    return []


def name_of(value: Any) -> str:
    """A flag's value as short text."""
    return text(value, "g" if isinstance(value, float) else "")


def distinct(rows: Sequence[Row], key: str) -> list[Any]:
    """The values that `key` takes, in the order in which they first appear."""
    return list(dict.fromkeys(each.get(key) for each in rows))


def _with_reach(rows: Sequence[Row], y: str, is_rate: bool) -> tuple[np.ndarray, np.ndarray]:
    """The figure in each row, and how far its interval reaches down and up, as [2, rows].

    That is the interval over seeds or, without one, the command's own over its images.
    """
    ys, half, low, high = (
        np.array([each.get(y + suffix) for each in rows], float)
        for suffix in ("", "_ci95", "_low", "_high")
    )
    ends = np.where(np.isnan(half), [low, high], [ys - half, ys + half])
    return ys, np.abs((ends.clip(0, 1) if is_rate else ends) - ys)


def _title(key: str) -> str:
    key = key.removeprefix("result_")
    suffix = next((each for each in _UNITS if key.endswith(each)), "")
    words = key.removesuffix(suffix).replace("_", " ")
    words = words if words.startswith("p99") else words.capitalize()
    return _TITLES.get(key, f"{words}, {_UNITS[suffix]}" if suffix else words)


def _in_levels(budget: float) -> str:
    return f"{255 * budget:.3g}/255" if budget else "0"


def _apart(rising: Sequence[float], logarithmic: bool) -> list[float]:
    """Those of the `rising` numbers whose labels would not touch."""
    places = np.log(rising) if logarithmic else np.array(rising)
    kept = [0]
    for index, place in enumerate(places):
        if place - places[kept[-1]] > np.ptp(places) / (_MOST_TICKS + 1):
            kept.append(index)
    return [rising[index] for index in kept]
