"""A `torch.nn.Module` in PyTorch, bridged into JAX with its own gradient."""

import copy
from typing import Any

import jax
import numpy as np
import torch
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers.runtimes.callbacks import on_host
from experiments.classifiers.runtimes.interface import Port, Runtime

_IMAGES_IN_A_CALL = 8


class TorchRuntime(Runtime):
    """One output of a module that takes NCHW images. It runs a copy, in evaluation mode."""

    name = f"PyTorch {torch.__version__.partition('+')[0]}"
    is_imported = False

    def __init__(self, module: Any, source: str, blank: np.ndarray, output: str | None) -> None:
        """`blank` is a batch of one NHWC image that the module takes."""
        self.source, self._module = source, copy.deepcopy(module).eval()
        for parameter in self._module.parameters():
            parameter.requires_grad_(False)
        self._like = next(self._module.parameters(), torch.zeros(()))
        self.port = Port("images", "NCHW", 0, 0, 0, blank.shape[3])
        found = self._run(torch.from_numpy(self.port.feed(blank)))
        self.outputs = tuple(found)
        self.choose_output(output, [name for name, x in found.items() if x.is_floating_point()])
        self._blank, self._count = blank, found[self.output].numel()

    def __fingerprint__(self) -> tuple:
        state = self._module.state_dict().items()
        tensors = {n: x.cpu().float().numpy() for n, x in state if isinstance(x, torch.Tensor)}
        return self.name, type(self._module), repr(self._module), tensors, self.output

    def call(self, fed: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._run(torch.tensor(fed))[self.output].float().cpu().numpy()

    def scores(self, images: np.ndarray) -> np.ndarray:
        parts = [self.call(self.port.feed(images[rows])) for rows in _chunks(len(images))]
        return np.concatenate(parts).reshape(len(images), -1)

    def differentiable(self, unsquashed: bool) -> tuple[Partial, bool]:
        try:  # An error inside a compiled program would lose its message.
            self._gradient(self._blank, np.ones((1, self._count), np.float32))
        except RuntimeError as error:
            raise ValueError(str(error).partition("\n")[0]) from None
        return Partial(_bridged, Partial(self)), False

    def __call__(self, images: Array, pull: Array | None = None) -> Array:
        """The scores of `images` or, with `pull` on the scores, the gradient by the images."""
        if pull is None:
            return on_host(self.scores, (len(images), self._count), images)
        return on_host(self._gradient, images.shape, images, pull)

    def _gradient(self, images: np.ndarray, pull: np.ndarray) -> np.ndarray:
        gradients = []
        for rows in _chunks(len(images)):
            fed = torch.tensor(self.port.feed(images[rows]), requires_grad=True)
            with torch.enable_grad():
                scores = self._run(fed)[self.output].reshape(len(fed), -1)
                gradients += torch.autograd.grad(scores, fed, torch.tensor(pull[rows]).to(scores))
        return torch.cat(gradients).permute(0, 2, 3, 1).numpy()

    def _run(self, fed: torch.Tensor) -> dict[str, torch.Tensor]:
        try:
            found = self._module(fed.to(self._like))
        except (RuntimeError, AssertionError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"PyTorch cannot run {self.source} on {tuple(fed.shape)}: {reason}"
            ) from None
        if isinstance(found, torch.Tensor):
            return {"0": found}
        found = found._asdict() if hasattr(found, "_asdict") else found
        pairs = found.items() if hasattr(found, "items") else enumerate(found)
        return {str(name): x for name, x in pairs if isinstance(x, torch.Tensor)}


def _chunks(count: int) -> list[slice]:
    return [slice(n, n + _IMAGES_IN_A_CALL) for n in range(0, count, _IMAGES_IN_A_CALL)]


@jax.custom_vjp
def _bridged(runtime: Partial, images: Array) -> Array:
    return runtime(images)


_bridged.defvjp(
    lambda runtime, images: (runtime(images), (runtime, images)),
    lambda kept, pull: (None, kept[0](kept[1], pull)),
)
