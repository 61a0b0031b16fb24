"""The one fingerprint: a digest of a value's whole content, under which its results are stored.

Two values that could lead to different results never share one. What has no content to read, such
as an open file or a generator, is refused.
"""

import copyreg
import dis
import functools
import hashlib
import itertools
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.storage import source_code
from experiments.storage.files import content_digest, files_of, stamps

_PLAIN = {type(None), type(...), bool, int, float, complex, str, bytes}
_VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}
_VARIABLE_LOADS |= {"LOAD_FROM_DICT_OR_GLOBALS", "LOAD_FROM_DICT_OR_DEREF"}  # In a class's body.


class Unhashable(ValueError):
    """A result depends on something whose content cannot be read."""


class Source(NamedTuple):
    """Stands for the code of a module, which need not be imported yet."""

    module: str


def of(value: Any) -> str:
    """32 hexadecimal digits that follow from the content of `value`, the same in any process.

    - An array counts by its type, shape and elements.
    - A `Path` to a file counts by its content, and to a folder by its files' sizes and times.
    - A function counts by its code, its defaults, the variables that it reads, and the source of
      its module and of all that this imports. So does a class.
    - Any other object counts by its class and the state that `pickle` would save, or by what its
      `__fingerprint__()` returns.

    Raises:
      Unhashable: if some part of it has no such state.
    """
    return of_each([value])[0]


def of_each(values: Iterable[Any]) -> list[str]:
    """`of` for many values. It reads the source code behind them only once."""

    @functools.cache
    def code_of(modules: frozenset[str]) -> bytes:
        # The same code gives other results in 64 bits.
        return repr((source_code.digests(modules), jax.config.values["jax_enable_x64"])).encode()

    def of_one(value: Any) -> str:
        walk = _Walk()
        try:
            digest = walk.digest(value)
        except RecursionError:
            raise Unhashable("cannot fingerprint a value that is nested so deeply") from None
        code = code_of(frozenset(walk.modules)) if walk.modules else b""
        return hashlib.sha256(digest + code).hexdigest()[:32]

    return list(map(of_one, values))


class _Walk:
    """Digests a value from those of its parts, and notes the modules whose code it meets."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._seen: dict[int, tuple[bytes, Any]] = {}  # It keeps each alive, so no id is reused.

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._seen:
            # Until it is finished, this is what a part that refers back to it finds.
            self._seen[id(value)] = self.digest(f"cycle {len(self._seen)}"), value
            kind, parts = self._parts(value)
            whole = hashlib.sha256(f"<{kind}>".encode())
            for part in parts:
                whole.update(self.digest(part))
            self._seen[id(value)] = whole.digest(), value
        return self._seen[id(value)][0]

    def _parts(self, value: Any) -> tuple[str, Any]:
        """What kind of thing `value` is, and all that tells it from others of that kind."""
        kind = type(value)
        if kind in (tuple, list):
            return kind.__name__, value
        if kind in (dict, types.MappingProxyType):
            return "dict", itertools.chain.from_iterable(value.items())
        if kind in (set, frozenset):
            return kind.__name__, sorted(map(self.digest, value))
        if kind is np.ndarray or isinstance(value, jax.Array):
            return "array", _of_array(value)
        if isinstance(value, Path):
            files = stamps(value) if value.is_dir() else list(map(content_digest, files_of(value)))
            return "path", (str(value), files)
        if kind in (Source, types.ModuleType):
            return "module", [self._module(value.module if kind is Source else value.__name__)]
        if kind is types.CodeType:
            return "code", _of_code(value)
        if kind is types.FunctionType:
            return "function", self._of_function(value)
        if isinstance(value, type):
            return "class", self._of_class(value)
        if kind in (property, functools.cached_property):
            return "property", [value.fget if kind is property else value.func]
        if hasattr(kind, "__fingerprint__"):
            return "summary", (kind, value.__fingerprint__())
        if hasattr(value, "__wrapped__"):  # Such as a jitted function, which pickles as a name.
            return "wrapper", (kind, value.__wrapped__, getattr(value, "__dict__", None))
        return "object", (kind, *_state(value))

    def _module(self, name: str | None) -> str:
        self.modules.add(name := source_code.import_name(str(name)))
        return name

    def _of_function(self, function: types.FunctionType) -> tuple:
        # `functools.wraps` changes __module__, but not the globals.
        module, code = self._module(function.__globals__.get("__name__")), function.__code__
        variables = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        variables = {name: _content(cell) for name, cell in variables.items()}
        uses = _uses(code)
        if source_code.is_users(module):  # A script or a notebook sets its globals as it goes.
            self.modules.update(uses.imported)
            variables = _named(function.__globals__, uses.read | uses.appended_to) | variables
            for name, value in list(variables.items()):
                if isinstance(value, types.ModuleType) and source_code.is_users(value.__name__):
                    variables[name] = value, _named(vars(value), uses.attributes)
        for name in uses.appended_to - uses.read:
            if type(variables.get(name)) is list:  # A log cannot change a result.
                del variables[name]
        for name, value in variables.items():
            try:
                self.digest(value)
            except Unhashable as error:
                raise Unhashable(f"{error}, in {function.__name__}'s variable {name}") from None
        return module, code, function.__defaults__, function.__kwdefaults__, variables

    def _of_class(self, kind: type) -> tuple:
        module = self._module(kind.__module__)
        if not source_code.is_users(module):
            return module, kind.__qualname__
        members = {name: x for name, x in vars(kind).items() if not _is_bookkeeping(name, x)}
        return module, kind.__qualname__, kind.__bases__, members


def _of_array(array: Any) -> tuple:
    kind = type(array) is np.ndarray, repr(array.dtype), array.shape
    if isinstance(array, jax.core.Tracer):
        raise Unhashable("cannot fingerprint an array under jit or vmap")
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype.hasobject:  # Its bytes are addresses.
        return kind, flat.tolist()
    return kind, hashlib.sha256(flat.view(np.uint8).data).digest()


def _of_code(code: types.CodeType) -> tuple:
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_qualname, code.co_code, code.co_consts, code.co_exceptiontable, arguments, names


def _state(value: Any) -> list:
    """What `pickle` would save of an object, without the values of its cached properties."""
    kind = type(value)
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # Each library has its own error for what it cannot save.
        raise Unhashable(f"cannot fingerprint a {kind.__module__}.{kind.__qualname__}") from None
    if isinstance(reduced, str):  # The name of a global, such as a built-in function.
        return [Source(str(getattr(value, "__module__", None) or "builtins")), reduced]
    maker, arguments, state, items, entries = [*reduced, None, None, None][:5]
    if type(state) is dict:
        state = {n: x for n, x in state.items() if not _is_cached_property(kind, n)} or None
    return [maker, arguments, state, list(items or ()), list(entries or ())]


def _is_bookkeeping(name: str, member: Any) -> bool:
    """Whether Python, and not the class's author, put this member in a class."""
    internal = name.startswith("__") or name == "_abc_impl"
    return (
        isinstance(member, types.GetSetDescriptorType)
        or name in ("__annotate__", "__annotate_func__")
        or (internal and not callable(member))
    )


def _is_cached_property(kind: type, name: object) -> bool:
    return isinstance(getattr(kind, str(name), None), functools.cached_property)


class _Uses(NamedTuple):
    """The names in a function's code, and in that of the functions inside it."""

    read: set[str]
    appended_to: set[str]
    attributes: set[str]
    imported: set[str]


@functools.lru_cache(1024)
def _uses(code: types.CodeType) -> _Uses:
    uses = _Uses(set(), set(), set(), set())
    for step, following in itertools.pairwise(_instructions(code)):
        if step.opname in _VARIABLE_LOADS:
            appends = following.opname == "LOAD_ATTR" and following.argval == "append"
            (uses.appended_to if appends else uses.read).add(step.argval)
        elif step.opname == "LOAD_ATTR":
            uses.attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            uses.imported.add(step.argval)
    return uses


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _named(variables: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: variables[name] for name in sorted(names) if name in variables}


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None
