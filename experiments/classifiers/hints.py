"""What the user says about a model that does not say it itself."""

from typing import Any, NamedTuple

from experiments.classifiers.preprocessing import Preprocessing
from experiments.datasets import Framing


class Hints(NamedTuple):
    """What an ONNX or TFLite file, a bare module or a function does not say about itself."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    framing: Framing | None = None  # Its size counts only where the model leaves that free.
    bgr: bool = False
    output: str | None = None  # Its name, or its place from 0.
    output_kind: str | None = None  # One of `outputs.KINDS`.
    twin: Any = None  # Another model, as `load` takes it, that supplies the gradients.

    def preprocessing(self, framing: Framing | None) -> Preprocessing:
        """With this `framing`, and by default RGB pixels in [0, 1]."""
        usual, colours = Preprocessing(), "BGR" if self.bgr else "RGB"
        return Preprocessing(framing, self.mean or usual.mean, self.std or usual.std, colours)

    def refuse_a_recipe(self, source: object) -> None:
        """Refuses to normalise a model that has its own way."""
        if self.mean or self.std or self.bgr:
            raise ValueError(
                f"{source} has its own mean and deviation; those flags are for ONNX and TFLite"
            )
