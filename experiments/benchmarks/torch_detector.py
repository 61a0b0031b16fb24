"""RobustEdge in PyTorch, as its paper describes it: the detector benchmark's peer."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.nn import functional

import qes
from qes.published import MOMENTUM, WEIGHT_DECAY


class TorchDetector:
    """Channels last, with frozen layers' weights quantised once and a true early exit."""

    def __init__(self, bits: int, device: str = "cpu") -> None:
        self.levels, self.device = 2**bits - 1, device
        # Each layer's kernel, bias and input ceiling.
        self.frozen: list[tuple[torch.Tensor, torch.Tensor, float]] = []

    def tensor(self, images: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(images)).to(self.device).permute(0, 3, 1, 2)

    def adopt(self, layers: Sequence[qes.Layer]) -> None:
        for layer in layers:
            kernel = self.tensor(np.transpose(layer.kernel, (3, 0, 1, 2)))
            bias = torch.from_numpy(np.array(layer.bias)).to(self.device)
            self.freeze(kernel, bias, float(layer.ceiling))

    def freeze(self, kernel: torch.Tensor, bias: torch.Tensor, ceiling: float) -> None:
        scaled = self.quantised(kernel.detach()) * (ceiling / self.levels)
        self.frozen.append(
            (scaled.contiguous(memory_format=torch.channels_last), bias.detach(), ceiling)
        )

    def quantised(self, kernel: torch.Tensor) -> torch.Tensor:
        step = kernel.detach().abs().amax((1, 2, 3), keepdim=True) / (self.levels // 2)
        return kernel + ((kernel / step).round() * step - kernel).detach()

    def whole(self, inputs: torch.Tensor, ceiling: float) -> torch.Tensor:
        return inputs.mul(self.levels / ceiling).clamp_(0, self.levels).round_()

    def layer(self, index: int, inputs: torch.Tensor) -> torch.Tensor:
        kernel, bias, ceiling = self.frozen[index]
        return functional.conv2d(self.whole(inputs, ceiling), kernel, bias, padding=1)

    def train(self, shape: qes.Architecture, pairs: Sequence[np.ndarray], epochs: int) -> None:
        """Algorithm 1. A frozen layer's outputs are computed once and kept."""
        settings, signals = qes.Published(), [self.tensor(kind) for kind in pairs]
        for index, channels in enumerate(shape.layers):
            ceiling = max(float(kind[:200].max()) for kind in signals) if index else 1.0
            inputs = [self.whole(kind, ceiling).mul_(ceiling / self.levels) for kind in signals]
            conv = torch.nn.Conv2d(*channels, 3, device=self.device)
            assert conv.bias is not None
            rate = float(settings.learning_rates[index])
            sgd = torch.optim.SGD(conv.parameters(), rate, MOMENTUM, weight_decay=WEIGHT_DECAY)
            targets = (settings.natural_target, settings.adversarial_targets[index])
            for _ in range(epochs):
                for rows in torch.randperm(len(inputs[0]), device=self.device).split(100):
                    sgd.zero_grad()
                    for kind, target in zip(inputs, targets, strict=True):
                        kernel = self.quantised(conv.weight)
                        outputs = functional.conv2d(kind[rows], kernel, conv.bias, padding=1)
                        ((outputs.abs().mean((1, 2, 3)) - float(target)) ** 2).sum().backward()
                    sgd.step()
            self.freeze(conv.weight, conv.bias, ceiling)
            if index < len(shape.layers) - 1:
                signals = [self.layer(index, kind) for kind in signals]

    def layer_scores(self, images: np.ndarray) -> np.ndarray:
        signal, scores = self.tensor(images) / 255, []
        for index in range(len(self.frozen)):
            signal = self.layer(index, signal)
            scores.append(signal.abs().mean((1, 2, 3)))
        return torch.stack(scores, 1).cpu().numpy()

    def flags(
        self,
        images: np.ndarray,
        boundaries: qes.Boundaries,
        limits: Sequence[float],
        batch_size: int,
        split: bool,
    ) -> np.ndarray:
        """Which 8-bit `images` are adversarial. Scores saturate where `limits` are finite.

        With `split`, each core takes its own images, and not a part of every operation.
        """
        work = functools.partial(self._flags, boundaries, limits, batch_size)
        if not split:
            return work(images)
        cores = torch.get_num_threads()
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as threads:
            flagged = np.concatenate(list(threads.map(work, np.array_split(images, cores))))
        torch.set_num_threads(cores)
        return flagged

    @torch.inference_mode()
    def _flags(
        self,
        boundaries: qes.Boundaries,
        limits: Sequence[float],
        batch_size: int,
        images: np.ndarray,
    ) -> np.ndarray:
        lower, middle, upper = np.array(boundaries).tolist()
        flagged = torch.zeros(len(images), dtype=torch.bool, device=self.device)
        everything = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)
        for start in range(0, len(images), batch_size):
            signal = everything[start : start + batch_size] / 255
            rows = torch.arange(start, start + len(signal), device=self.device)
            for index, limit in enumerate(limits):
                signal = self.layer(index, signal)
                magnitudes = signal.abs().clamp_(max=limit) if limit < np.inf else signal.abs()
                scores = magnitudes.mean((1, 2, 3))
                flagged[rows] = scores > middle[index]
                goes_on = (scores >= lower[index]) & (scores <= upper[index])
                if index == len(limits) - 1 or not goes_on.any():
                    break
                signal, rows = signal[goes_on], rows[goes_on]
        return flagged.cpu().numpy()
