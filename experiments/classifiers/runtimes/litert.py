"""A TFLite file in LiteRT."""

import contextlib
import importlib.metadata
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from jax.tree_util import Partial

import queueing
from experiments.classifiers import class_lists
from experiments.classifiers.graphs import graph, tflite_import
from experiments.classifiers.runtimes.interface import Levels, Port, Runtime


class LiteRuntime(Runtime):
    """One output of a TFLite file, in LiteRT's interpreter with its default CPU delegate."""

    name = f"LiteRT {importlib.metadata.version('ai-edge-litert')}"

    def __init__(self, path: Path, output: str | None) -> None:
        self.path, self.source, self._content = path, str(path), path.read_bytes()
        self._lock = threading.Lock()  # An interpreter holds its tensors, so it serves one call.
        with self._errors_named(), _quietly():
            self._interpreter = Interpreter(
                model_content=self._content, num_threads=queueing.cores()
            )
            self._interpreter.allocate_tensors()
        inputs, outputs = (
            self._interpreter.get_input_details(),
            self._interpreter.get_output_details(),
        )
        if len(inputs) != 1:
            raise ValueError(f"{path} has {len(inputs)} inputs, but a classifier has one")
        (given,) = inputs
        self._input, self._shape = given["index"], tuple(given["shape"])
        port = Port.of(path, str(self._input), given["shape_signature"].tolist(), given["dtype"])
        levels = _levels(given) or tflite_import.input_levels(self._content) or port.levels
        self.port, names = port._replace(levels=levels), self._signature_names()
        self.outputs = tuple(names.get(each["index"], each["name"]) for each in outputs)
        with_scores = [
            name
            for name, each in zip(self.outputs, outputs, strict=True)
            if _levels(each) or np.issubdtype(each["dtype"], np.floating)
        ]
        self._output = outputs[self.choose_output(output, with_scores)]
        self.class_names = class_lists.from_archive(path)
        self.approximate = any(map(_levels, self._interpreter.get_tensor_details()))

    def __fingerprint__(self) -> tuple:
        return self.name, self._content, self.output

    def call(self, fed: np.ndarray) -> np.ndarray:
        interpreter = self._interpreter
        with self._lock, self._errors_named():
            if fed.shape != self._shape:
                self._shape = ()  # So that a failure here is not taken for the old shape.
                interpreter.resize_tensor_input(self._input, fed.shape)
                interpreter.allocate_tensors()
                self._shape = fed.shape
            interpreter.set_tensor(self._input, fed)
            interpreter.invoke()
            scores = interpreter.get_tensor(self._output["index"]).astype(np.float32)
        levels = _levels(self._output)
        return levels.scale * (scores - levels.zero) if levels else scores

    def differentiable(self, unsquashed: bool) -> tuple[Partial, bool]:
        nodes, constants = tflite_import.translate(self._content)
        port, output = self.port._replace(name="image"), str(self._output["index"])
        rounding = port.levels if np.issubdtype(port.dtype, np.integer) else None
        nodes[:0] = tflite_import.rounded_to(rounding, port.name, self.port.name)
        return graph.imported(nodes, constants, port, output, unsquashed)

    def _signature_names(self) -> dict[int, str]:
        """The names that the author gave to outputs, by tensor. The tensors' own say little."""
        names: dict[int, str] = {}
        for signature in self._interpreter.get_signature_list():
            details = self._interpreter.get_signature_runner(signature).get_output_details()
            names |= {each["index"]: name for name, each in details.items()}
        return names

    @contextlib.contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"LiteRT cannot run {self.path}: {error}") from None


def _levels(tensor: dict[str, Any]) -> Levels | None:
    scales, zeros = (tensor["quantization_parameters"][key] for key in ("scales", "zero_points"))
    if len(scales) and np.issubdtype(tensor["dtype"], np.integer):
        return Levels(float(scales[0]), int(zeros[0]), tensor["dtype"])
    return None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """LiteRT announces its delegate on standard error, from C++ and with no switch."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
