"""Run any command over a grid of its flags, and over seeds.

Examples: offgate sweep simulate --policy=be_g,deadline --duty=0.25:1:0.25 --seeds=8
          offgate sweep attack --dataset=cifar100 --gate=margin --epsilon=1/255,2/255,4/255
          offgate sweep grid.toml --address=ray://HOST:10001

Any flag that is not listed here is the command's, and takes a,b,c or first:last:step. The same
sweep again does only what is missing.
"""

import dataclasses
import importlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import simple_parsing

import queueing
from experiments import cli, command
from experiments.common import terminal
from experiments.common.checks import check_choice, check_range, check_size
from experiments.common.flags import check_bounds, flag
from experiments.common.rows import row
from experiments.storage import compilations, results
from experiments.storage.results import Result
from experiments.sweeps import PointStore, Sweep, folder, grids, grouping, sweep_page, table
from experiments.sweeps.tasks import PointResult


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate sweep."""

    out: Path | None = None
    """Folder for the results. By default one named after the axes; from Python, none."""
    command: str | None = None
    """The command to run. It may also stand alone, as the first argument."""
    file: Path | None = None
    """A TOML file with the command, seeds and flags. It may stand alone too."""
    flags: Mapping[str, Any] = simple_parsing.field(default_factory=dict, cmd=False)
    """From Python: the command's flags, each with one value or a list."""
    seeds: int | None = flag(None, 1, grids.MOST_POINTS)
    """Runs of each setting, with --seed, the next seed and so on. By default 1."""
    address: str | None = None
    """A Ray cluster: auto or HOST:6379 on one of its nodes, or ray://HOST:10001 from outside."""
    dry_run: bool = False
    """Only count the points and compilations."""
    plot: str | None = None
    """Figures to plot and print, between commas. By default the command's main ones."""


@compilations.kept()
def run(config: Config) -> Result:
    """Runs a command at every point of a grid, and returns its rows, averaged over the seeds.

    With `out`, each point is stored as it finishes, and those stored earlier are not run again.
    """
    # The file is kept, since it also has the swept command's flags.
    filed = dataclasses.replace(command.with_its_files(config, "sweep"), config=config.config)
    config = _resolved(filed)
    seeds = range(config.seed, config.seed + (config.seeds or 1))
    sweep = Sweep(_command(str(config.command)), grids.grid(**config.flags), seeds)
    out = config.out and Path(config.out)
    for source in {source for read in sweep.inputs.values() for source in read}:
        if out and out.resolve().is_relative_to(source.place.resolve()):
            raise ValueError(f"{out} lies inside the input {source.text}; pass another --out")
    if config.dry_run:
        stored = out and out / folder.STORE
        with PointStore(stored if stored and stored.exists() else None) as store:
            counts = _counts(sweep, sweep.pending(store, config.address))
        return Result([counts], [sweep_page.overview(counts)])
    if out is None:
        return _result(config, sweep, *_run_pending(config, sweep, None))
    with folder.held(out):
        keys = {point.key for point in sweep.points}
        earlier = set() if config.overwrite else folder.earlier_points(out, keys)
        result = _result(config, sweep, *_run_pending(config, sweep, out))
        if earlier - keys:
            result.summary.append(
                f"The inputs or the code changed. The earlier tables are in {folder.set_aside(out)}"
            )
        flags = {name: [row(x=x)["x"] for x in values] for name, values in config.flags.items()}
        results.save(result, "sweep", dataclasses.replace(config, flags=flags), out, overwrite=True)
    return result


def _resolved(config: Config) -> Config:
    """With the file read in, and a list of checked values for each flag."""
    stated = {} if config.file is None else grids.read_file(Path(config.file))
    name = config.command or stated.get("command")
    seeds = stated.get("seeds", 1) if config.seeds is None else config.seeds
    if name is None:
        raise ValueError("name a command or a file, as in: offgate sweep simulate --duty=0.5,1")
    check_choice(
        "the command", name, [n for n in cli.COMMANDS if n not in ("sweep", "serve", "drill")]
    )
    flags = stated.get("flags", {}) | dict(config.flags)
    if "config" in flags:
        raise ValueError("--config is the sweep's own flag, and cannot be one of its axes")
    if config.config:
        filed = command.flags_in_files(name, _command(name).config_type, config.config)
        own = {field.name for field in dataclasses.fields(config)}
        flags = {flag: value for flag, value in filed.items() if flag not in own} | flags
    axes = grids.parse_axes(name, _command(name).config_type, flags)
    if len(axes.get("seeds", ())) > 1:
        raise ValueError(f"the seeds of offgate {name} cannot be an axis; the sweep has its own")
    config = dataclasses.replace(config, command=name, seeds=seeds, flags=axes, config=None)
    check_bounds(config)
    check_range("the last seed", config.seed + seeds - 1, 0, command.LAST_SEED)
    check_size(seeds * math.prod(map(len, axes.values())), grids.MOST_POINTS)
    return config


def _command(name: str) -> command.Command:
    return command.Command.of(importlib.import_module(f"experiments.{name}"))


def _counts(sweep: Sweep, pending: grouping.PendingWork) -> dict[str, int]:
    missing = sum(len(task.keys) for task in pending.tasks)
    return {"points": len(sweep.points), "to_run": missing, "compilations": pending.compilations}


def _run_pending(config: Config, sweep: Sweep, out: Path | None) -> tuple[list[PointResult], str]:
    with PointStore(out and out / folder.STORE) as store:
        pending = sweep.pending(store, config.address)
        terminal.say(overview := sweep_page.overview(_counts(sweep, pending)))
        return sweep.run(pending, store, out and out / folder.POINT_FILES, config.address), overview


def _result(config: Config, sweep: Sweep, finished: list[PointResult], overview: str) -> Result:
    errors = [each.error for each in finished if each.error is not None]
    if len(errors) == len(finished):
        raise ValueError(errors[0] if len(errors) == 1 else f"every point failed: {errors[0]}")
    axes = [name for name, values in config.flags.items() if len(values) > 1]
    by_point = table.point_rows(sweep.points, finished, axes)
    rows = table.over_seeds((each for own in by_point for each in own), axes)
    view = sweep_page.View.of(sweep.command.name, rows, axes, config.plot)
    result = Result(rows, view.summary())
    if errors:
        result.broken_limits.append(
            f"{len(errors):,} of {len(finished):,} points failed. The first: {errors[0]}"
        )
    if config.out is not None:
        result.files[folder.POINTS] = results.to_csv(
            [
                {"point": point.key} | each
                for point, own in zip(sweep.points, by_point, strict=True)
                for each in own
            ]
        )
        result.files |= view.files(config, len(finished), len(errors))
    return result


def _with_arguments(config: Config, arguments: list[str]) -> Config:
    """Takes in the command line's other arguments: the command or the file, and its flags."""
    flags: dict[str, list[str]] = {}
    for argument in arguments:
        name, equals, value = argument.removeprefix("--").partition("=")
        if argument.startswith("--"):
            flags.setdefault(name.replace("-", "_"), []).append(value if equals else "true")
        elif argument.lower().endswith(".toml") and config.file is None:
            config = dataclasses.replace(config, file=Path(argument))
        elif config.command is None and not flags:
            config = dataclasses.replace(config, command=argument)
        else:
            raise ValueError(f"unexpected argument {argument!r}; flags look like --name=value")
    config = _resolved(dataclasses.replace(config, flags=flags))
    # The folder's name does not change, so that the same command resumes.
    axes = sorted(name for name, values in config.flags.items() if len(values) > 1)
    usual = Path("results", "-".join(["sweep", str(config.command), *axes[:6]]))
    return dataclasses.replace(config, out=config.out or usual)


if __name__ == "__main__":
    if jax.config.values["jax_num_cpu_devices"] < 0:  # A device for each core, to shard over.
        jax.config.update("jax_num_cpu_devices", queueing.cores())
    command.launch(Config, run, _with_arguments)
