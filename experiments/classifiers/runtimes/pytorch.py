"""A `torch.nn.Module` in PyTorch, bridged into JAX with its own gradient."""

import collections
import contextlib
import copy
from typing import Any

import jax
import numpy as np
import torch
from jax import Array
from jax.tree_util import Partial

import queueing
from experiments.classifiers.runtimes.callbacks import on_host
from experiments.classifiers.runtimes.interface import Port, Runtime

_IMAGES_IN_A_CALL = 8
_PASSES_KEPT_FOR_A_CORE = 2  # As many as the largest pool of an attack fills.
_Pass = tuple[torch.Tensor, torch.Tensor]  # What was fed, and its scores with their graph.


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
        self._kept = collections.OrderedDict[bytes, _Pass]()  # By its images.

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

    def __call__(self, images: Array, pull: Array | None = None, keep: bool = False) -> Array:
        """The scores of `images` or, with `pull` on the scores, the gradient by the images.

        With `keep`, a gradient at the same images need not repeat the forward pass.
        """
        if pull is None:
            scores = self._scores_kept if keep else self.scores
            return on_host(scores, (len(images), self._count), images)
        return on_host(self._gradient, images.shape, images, pull)

    def _scores_kept(self, images: np.ndarray) -> np.ndarray:
        parts = []
        for rows in _chunks(len(images)):
            _, scores = self._kept[images[rows].tobytes()] = self._forward(images[rows])
            parts.append(scores.detach().float().cpu().numpy())
            if len(self._kept) > _PASSES_KEPT_FOR_A_CORE * queueing.cores():
                with contextlib.suppress(KeyError):  # Other threads may have just emptied it.
                    self._kept.popitem(last=False)
        return np.concatenate(parts)

    def _gradient(self, images: np.ndarray, pull: np.ndarray) -> np.ndarray:
        gradients = []
        for rows in _chunks(len(images)):
            kept = self._kept.pop(images[rows].tobytes(), None)
            fed, scores = kept or self._forward(images[rows])
            gradients += torch.autograd.grad(scores, fed, torch.tensor(pull[rows]).to(scores))
        return torch.cat(gradients).permute(0, 2, 3, 1).numpy()

    def _forward(self, images: np.ndarray) -> _Pass:
        fed = torch.tensor(self.port.feed(images), requires_grad=True)
        with torch.enable_grad():
            return fed, self._run(fed)[self.output].reshape(len(fed), -1)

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
    lambda runtime, images: (runtime(images, keep=True), (runtime, images)),
    lambda kept, pull: (None, kept[0](kept[1], pull)),
)
