"""Any function at every point of a grid: how `reproduce` fills its tables."""

import functools
import inspect
import json
import marshal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from experiments.common.rows import Row, row
from experiments.storage import fingerprints
from experiments.sweeps.grids import Settings
from experiments.sweeps.store import PointStore
from experiments.sweeps.tasks import PointResult, Site, Task, attempt, run_task


def over(
    function: Callable[..., Row | list[Row]], points: Iterable[Settings], inputs: Any
) -> list[Row]:
    """The rows of `function(**point)` for each point, each led by the point's own values.

    Every point is stored in the user's cache as it finishes, under the function's code, its file,
    offgate's code and `inputs`: a pytree of all else that determines the rows. If a point fails,
    the others still run, and then a ValueError names it.
    """
    named: Any = function
    while isinstance(named, functools.partial):
        named = named.func
    source = Path(inspect.getfile(named))  # In a notebook there is none.
    # Later versions of marshal's format vary with reference counts.
    code = marshal.dumps(named.__code__, 2), source.is_file() and fingerprints.of_file(source)
    keyed = [(json.dumps(point, sort_keys=True), point) for point in points]
    with PointStore.cached((code, inputs)) as store:
        finished = store.finished()
        for key, point in dict(keyed).items():
            if key not in finished:
                task = Task([key], functools.partial(_call, function, point))
                store.put(task.keys, run_task(task, Site()))
        point_results = store.get(key for key, _ in keyed)
    return [
        point | each
        for (key, point), point_result in zip(keyed, point_results, strict=True)
        for each in point_result.checked(f" (in {named.__name__}, at {key})")
    ]


def _call(
    function: Callable[..., Row | list[Row]], point: Settings, site: Site
) -> list[PointResult]:
    def rows() -> list[Row]:
        found = function(**point)
        return [row(each) for each in (found if isinstance(found, list) else [found])]

    return [attempt(rows)]
