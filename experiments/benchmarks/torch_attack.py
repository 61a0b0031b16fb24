"""The peer: the same edge model and margin-gate attack, written as a PyTorch expert would."""

import numpy as np
import torch
from torch.nn import functional

import attacks
from experiments.classifiers import Classifier
from experiments.classifiers.families.convnet import STAGES


class TorchAttack:
    """With batch norm folded, `channels_last`, no weight gradients and cuDNN's autotuning."""

    def __init__(self, edge: Classifier, gate: attacks.Gate, on_gpu: bool) -> None:
        self.device = torch.device("cuda" if on_gpu else "cpu")
        torch.backends.cudnn.benchmark = True
        self.network = edge.weights.network
        if self.network.architecture not in STAGES:
            raise ValueError("the attack's race needs a convnet, such as cifar100-edge")
        self.threshold, self.temperature = float(gate.threshold), float(gate.temperature)
        folded = edge.backbone.args[0]["params"]
        self.head = self._tensor(folded["head"]["kernel"]).T, self._tensor(folded["head"]["bias"])
        self.convolutions = {
            name: (self.nchw(np.moveaxis(layer["kernel"], 3, 0)), self._tensor(layer["bias"]))
            for name, layer in folded.items()
            if name != "head"
        }
        self.mean = self._tensor(edge.preprocessing.mean)[:, None, None]
        self.std = self._tensor(edge.preprocessing.std)[:, None, None]

    def nchw(self, array: np.ndarray) -> torch.Tensor:
        return self._tensor(array).permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)

    def logits(self, images: torch.Tensor) -> torch.Tensor:
        x = (images - self.mean) / self.std
        for stage, (_, depth) in enumerate(STAGES[self.network.architecture]):
            x = functional.max_pool2d(x, 2) if stage else x
            for layer in range(depth):
                y = functional.conv2d(x, *self.convolutions[f"conv{stage}_{layer}"], padding=1)
                x = x + y.relu_() if layer else y.relu_()
        return functional.linear(x.mean((2, 3)), *self.head)

    def attack(
        self, images: torch.Tensor, epsilon: float, steps: int, batch_size: int, retire: bool
    ) -> torch.Tensor:
        """Each image's first offloaded iterate. With `retire`, those leave the batch at once."""
        batches = images.split(batch_size)
        attacked = torch.cat([self._attack(batch, epsilon, steps, retire) for batch in batches])
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return attacked

    def _attack(
        self, clean: torch.Tensor, epsilon: float, steps: int, retire: bool
    ) -> torch.Tensor:
        kept, x, momentum = clean.clone(), clean, torch.zeros_like(clean)
        low, high = (clean - epsilon).clamp(min=0), (clean + epsilon).clamp(max=1)
        rows = torch.arange(len(clean), device=self.device)
        done = torch.zeros(len(clean), dtype=torch.bool, device=self.device)
        for step in range(steps + 1):
            x = x.detach().requires_grad_(step < steps)
            logits = self.logits(x) / self.temperature
            top = logits.topk(2)
            first, second = logits.softmax(1).gather(1, top.indices).unbind(1)
            offloaded = first - second <= self.threshold
            if retire:
                kept[rows[offloaded]] = x.detach()[offloaded]
            else:
                kept = torch.where((offloaded & ~done)[:, None, None, None], x.detach(), kept)
                done |= offloaded
            if step == steps or (retire and offloaded.all()):
                break
            rest = logits.scatter(1, top.indices[:, :1], -torch.inf).logsumexp(1)
            doubt = torch.logaddexp(rest, top.values[:, 1]) - logits.logsumexp(1)
            momentum = torch.autograd.grad(doubt.sum(), x)[0].add_(momentum, alpha=0.5)
            x = x.detach().add(momentum.sign(), alpha=min(1 / 255, epsilon / 4)).clamp_(low, high)
            if retire:
                rows, x, momentum, low, high = (
                    t[~offloaded] for t in (rows, x, momentum, low, high)
                )
        return kept

    def _tensor(self, array: np.ndarray | tuple[float, ...]) -> torch.Tensor:
        return torch.tensor(np.asarray(array, np.float32), device=self.device)
