"""Users' platforms, and what they measured of their detectors, each checked as it is read."""

import math
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hwmodel
from experiments.common.checks import check_choice
from experiments.storage.headers import folded, squeezed

_PLATFORM_FORMAT = 1
_MOST_PLATFORM_BYTES = 2**20
_QUALITY_COLUMNS = ("detector", "bits", "roc_auc")


class Measured(NamedTuple):
    """What a user found for one detector at one width."""

    roc_auc: float
    exit_fractions: tuple[float, ...]  # Empty if not given.


def read_platform(name: str) -> hwmodel.Platform | hwmodel.Board:
    """A built-in platform, or a TOML file of the fields in which it differs from its `base`."""
    if name in hwmodel.PLATFORMS:
        return hwmodel.PLATFORMS[name]
    known = ", ".join(hwmodel.PLATFORMS)
    if not Path(name).is_file():
        raise ValueError(f"--platform must be a TOML file or one of {known}, but is {name!r}")
    if Path(name).stat().st_size > _MOST_PLATFORM_BYTES:
        raise ValueError(f"{name} is larger than the limit of 1 MiB for a platform file")
    try:
        fields = tomllib.loads(Path(name).read_text(encoding="utf-8-sig"))
        if (version := fields.pop("format", _PLATFORM_FORMAT)) != _PLATFORM_FORMAT:
            raise ValueError(
                f"its format is {version!r}, but this offgate reads {_PLATFORM_FORMAT}"
            )
        base = fields.pop("base", "robustedge")
        check_choice("base", base, list(hwmodel.PLATFORMS))
        allowed = hwmodel.PLATFORMS[base]._fields
        for field, value in fields.items():
            if field not in allowed:
                raise ValueError(f"{field} is not one of {base}'s fields: {', '.join(allowed)}")
            if isinstance(value, list) and field not in hwmodel.LISTS:
                raise ValueError(f"{field} must be one number")
            if isinstance(value, list) and any(type(each) not in (int, float) for each in value):
                raise ValueError(f"{field} must be a list of numbers, but is {value}")
        platform = hwmodel.PLATFORMS[base]._replace(**fields)
        hwmodel.check_platform(platform)
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not a TOML file in UTF-8; save it as one") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return platform


def read_quality(
    path: Path, detectors: Iterable[str]
) -> tuple[dict[tuple[str, int], Measured], list[str]]:
    """What a CSV file says was measured of each detector, by its name and bit width, and notes.

    The columns `exit_at_layer_N` are optional, and blank past a detector's last layer. A name
    that is one of `detectors` but for its case is that detector's.
    """
    from experiments.storage.sheet_files import read_sheet  # pyarrow is slow to import.

    sheet = read_sheet(path, _QUALITY_COLUMNS)
    names, widths, areas = map(sheet.column, _QUALITY_COLUMNS)
    bits, roc_auc = sheet.numbers(widths), sheet.numbers(areas)
    sheet.check(widths, np.isin(bits, hwmodel.BIT_WIDTHS), "is not a supported bit width")
    sheet.check(areas, (roc_auc >= 0) & (roc_auc <= 1), "is not a ROC AUC from 0 to 1")
    depth = sum(squeezed(name).startswith("exitatlayer") for name in sheet.headings)
    exits = [sheet.column(f"exit_at_layer_{n + 1}") for n in range(depth)]
    by_layer = np.reshape([sheet.numbers(n, blanks=True) for n in exits], (depth, len(bits))).T
    measured, spelt = {}, {folded(name): name for name in detectors}
    for n, (line, name) in enumerate(zip(sheet.lines, sheet.texts(names), strict=True)):
        name = name if name in spelt.values() else spelt.get(folded(name), name)
        given = by_layer[n, : np.isfinite(by_layer[n]).sum()]
        if (name, bits[n]) in measured:
            raise ValueError(f"{path}, line {line}: {name} at {bits[n]:g} bits is listed twice")
        if len(given) and not exit_shares(given):
            raise ValueError(f"{path}, line {line}: the exits must be shares that sum to 1")
        measured[name, int(bits[n])] = Measured(roc_auc[n], exit_shares(given))
    return measured, sheet.account([names, widths, areas, *exits])


def exit_shares(values: Iterable[str | float]) -> tuple[float, ...]:
    """The values scaled to sum to 1, or an empty tuple if they are further off than rounding."""
    try:
        shares = [float(value) for value in values]
    except ValueError:
        return ()
    valid = math.isclose(sum(shares), 1, abs_tol=0.011) and min(shares) >= 0
    return tuple(share / sum(shares) for share in shares) if valid else ()
