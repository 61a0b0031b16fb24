"""What every command shares: common flags, the result, and the way from a shell to `run`."""

import argparse
import dataclasses
import functools
import gc
import importlib
import inspect
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax
import simple_parsing
from absl import app, flags, logging

from experiments import cli
from experiments.common import config_files, interrupts, memory, terminal
from experiments.common.flags import Facts, check_bounds, facts_of, flag, topics_of
from experiments.storage import compilations, results
from experiments.storage.results import Result

LAST_SEED = 2**31 - 2
LIMIT_BROKEN = 3  # The exit status. A mistake gives 1, and an interruption 130.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Results, seed and flags in a file."""

    out: Path | None = None
    """Folder for the results. By default a new one under results/; from Python, none."""
    overwrite: bool = False
    """Replace an earlier result in --out."""
    seed: int = flag(0, 0, LAST_SEED)
    """Seed of everything random."""
    config: Path | None = None
    """A TOML file of flags, for this command and others. Flags that you give override it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlannedConfig(Config):
    """A plan to follow."""

    plan: Path | None = None
    """The plan.toml that offgate plan or offgate audit wrote. Your flags override its values."""


class Command(NamedTuple):
    """A command as a value, for the layers that run one without importing it."""

    name: str
    config_type: type
    run: Callable[[Any], Result]

    @staticmethod
    def of(module: types.ModuleType) -> "Command":
        """The command that a module defines with its `Config` and `run`."""
        return Command(_name(module.run), module.Config, module.run)


def command[ConfigT: Config](compute: Callable[[ConfigT], Result]) -> Callable[[ConfigT], Result]:
    """Makes `compute` a command's `run`: it checks the config first, and fills `out` last.

    What it compiles is kept for later runs.
    """

    @functools.wraps(compute)
    def run(config: ConfigT) -> Result:
        config = with_its_files(config, _name(compute))
        check_bounds(config)
        if config.out is not None:
            results.check_writable(Path(config.out), config.overwrite)
        with compilations.kept():
            result = compute(config)
        if config.out is not None:
            results.save(result, _name(compute), config, Path(config.out), config.overwrite)
        return result

    return run


def flags_in_files(
    name: str, config_type: type, config: Path | None, plan: Path | None = None
) -> dict[str, str]:
    """The flags, as typed, that a --plan and over it a --config file give to the command `name`."""

    def flags_of(other: str) -> dict[str, Facts]:
        if other == name:
            return facts_of(config_type)
        return facts_of(importlib.import_module(f"experiments.{other}").Config)

    stated = config_files.read(Path(config), name, flags_of, cli.COMMANDS) if config else {}
    if planned := plan or stated.get("plan"):
        return config_files.read_plan(Path(planned), name, flags_of, cli.COMMANDS) | stated
    return stated


def with_its_files[ConfigT: Config](config: ConfigT, name: str) -> ConfigT:
    """`config` with its --config and --plan files' values in the fields left at their defaults."""
    files = (config.config, getattr(config, "plan", None))
    if not any(files):
        return config
    given = {f.name for f in dataclasses.fields(config) if getattr(config, f.name) != f.default}
    required = (f.name for f in dataclasses.fields(config) if f.default is dataclasses.MISSING)
    stated = flags_in_files(name, type(config), *files)
    typed = {each: str(getattr(config, each)) for each in required} | stated

    def fail(problem: object) -> NoReturn:
        raise ValueError(f"{' or '.join(map(str, filter(None, files)))}: {problem}")

    parsed = _parser(type(config), name, fail).parse_known_args(_arguments(typed))[0].config
    values = {n: getattr(parsed, n) for n in stated.keys() - given}
    return _without_files(dataclasses.replace(config, **values))


def _without_files[ConfigT: Config](config: ConfigT) -> ConfigT:
    """Once they are read, since a second reading would undo a flag that is set to its default."""
    files: dict[str, Any] = {name: None for name in ("config", "plan") if hasattr(config, name)}
    return dataclasses.replace(config, **files)


def launch[ConfigT: Config](
    config_type: type[ConfigT],
    run: Callable[[ConfigT], Result],
    take_others: Callable[[ConfigT, list[str]], ConfigT] | None = None,
) -> None:
    """Runs a command as an absl binary, with flags made from its config.

    Other arguments are a mistake, unless `take_others` puts them into the config.
    """
    name = _name(run)

    def fail(problem: object) -> NoReturn:
        sys.exit(f"offgate {name}: {' '.join(str(problem).split())}")

    def parse(argv: list[str]) -> Any:
        finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        finder.add_argument("--config", nargs="?")
        if issubclass(config_type, PlannedConfig):
            finder.add_argument("--plan", nargs="?")
        files = vars(finder.parse_known_args(argv[1:])[0])
        parser = _parser(config_type, name, fail, sys.modules[run.__module__].__doc__)
        try:
            # Of two values for one flag the later counts, so the files' come first.
            stated = _arguments(flags_in_files(name, config_type, **files))
            parsed, for_absl = parser.parse_known_args([*stated, *argv[1:]])
            stray = flags.FLAGS(["", *for_absl], known_only=bool(take_others))[1:]
            if take_others:
                return take_others(parsed.config, stray)
        except (flags.Error, ValueError, OSError) as error:
            fail(error)
        if stray:
            fail(f"unexpected argument {stray[0]!r}; flags look like --name=value")
        return _without_files(parsed.config)

    def main(config: ConfigT) -> None:
        if config.out is None:
            config = dataclasses.replace(config, out=_new_folder(name))
        try:
            interrupts.unwind_then_end(name)
            result = run(config)
            terminal.show(result.summary)
        except (ValueError, OSError) as error:
            if logging.level_debug():  # --verbosity=1 asks for the traceback.
                raise
            fail(error)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if "KeyboardInterrupt" in str(error):  # It came while XLA was calling another runtime.
                interrupts.end(name)
            if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            fail(f"out of memory; try fewer or smaller images or batches. {error}")
        except KeyboardInterrupt:
            interrupts.end(name)
        if result.saved_in:
            print(f"Results are in {result.saved_in}")
        if result.broken_limits:
            print(f"offgate {name}: {' '.join(result.broken_limits)}", file=sys.stderr)
            sys.exit(LIMIT_BROKEN)

    memory.reuse_freed()
    gc.freeze()
    gc.enable()
    logging.set_verbosity(logging.WARNING)
    app.run(main, flags_parser=parse)


def _parser(
    config_type: type, name: str, fail: Callable, description: str | None = None
) -> simple_parsing.ArgumentParser:
    parser = simple_parsing.ArgumentParser(
        prog=f"offgate {name}",
        description=description,
        usage="%(prog)s [flags]",
        allow_abbrev=False,
    )
    _group_by_topic(parser, config_type)
    parser.error = fail  # type: ignore[method-assign, assignment]
    parser.add_arguments(config_type, dest="config")
    return parser


def _arguments(typed: dict[str, str]) -> list[str]:
    return [f"--{name}={value}" for name, value in typed.items()]


def _group_by_topic(parser: simple_parsing.ArgumentParser, config_type: type) -> None:
    """simple_parsing asks for one group for all of a config's flags. This deals them to several."""
    topics = topics_of(config_type)
    common, *others = dict.fromkeys(topics.values())
    groups = {topic: parser.add_argument_group(topic) for topic in (*others, common)}

    def add_argument(*spellings: str, **options: Any) -> Any:
        name = options["dest"].removeprefix("config.")
        return groups[topics[name]].add_argument(*spellings, **options)

    dealer = types.SimpleNamespace(add_argument=add_argument)
    parser.add_argument_group = lambda **_: dealer  # type: ignore[method-assign, assignment]


def _name(function: Callable) -> str:
    """The command's name: that of its file, since its module may be called `__main__`."""
    return Path(inspect.getfile(inspect.unwrap(function))).stem


def _new_folder(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    earlier = len(list(Path("results").glob(f"{stem}*")))
    return Path("results") / (f"{stem}-{earlier + 1}" if earlier else stem)
