"""Our classifiers in PyTorch, with the same weights, at its best settings."""

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch.nn import functional

from experiments.classifiers import Classifier, timm_checkpoints
from experiments.classifiers.families.convnet import STAGES
from experiments.classifiers.network import HEAD
from experiments.common.batching import to_float


class Twin(torch.nn.Module):
    """A classifier in PyTorch, less its resizing: channels last, autotuned, with frozen weights."""

    def __init__(self, classifier: Classifier, on_gpu: bool) -> None:
        super().__init__()
        torch.backends.cudnn.benchmark = True
        self.device = torch.device("cuda" if on_gpu else "cpu")
        _, mean, std, *_ = classifier.preprocessing
        self.mean, self.std = (_tensor(x).to(self.device)[:, None, None] for x in (mean, std))
        is_convnet = classifier.weights.network.architecture in STAGES
        framing = classifier.preprocessing.framing
        self.side = framing and framing.image_size
        self.network = _Convnet(classifier) if is_convnet else _in_timm(classifier)
        self.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval().requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not images.is_contiguous(memory_format=torch.channels_last):
            images = images.contiguous(memory_format=torch.channels_last)
            if images.requires_grad:  # The caller expects the gradient in its own layout.
                images.register_hook(torch.Tensor.contiguous)
        return self.network((images - self.mean) / self.std)

    def nchw(self, images: np.ndarray) -> torch.Tensor:
        return _tensor(images).to(self.device).permute(0, 3, 1, 2)

    def check_against(self, classifier: Classifier, images: np.ndarray) -> None:
        """Raises unless both give the same logits for these 8-bit images."""
        if images.shape[1:3] != (self.side, self.side):
            raise ValueError(f"a race needs images of the model's own size, {self.side} pixels")
        theirs = self(self.nchw(to_float(images))).cpu().numpy()
        gap = np.abs(theirs - classifier.logits(images)).max()
        if not gap < 0.1:  # A GPU's default precision in PyTorch leaves a few hundredths.
            raise ValueError(f"the racers' models disagree: their logits differ by up to {gap:.3g}")


class _Convnet(torch.nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.stages = STAGES[classifier.weights.network.architecture]
        network, variables = classifier.weights
        for name, layer in network.folded(variables).items():
            self.register_parameter(f"{name}_kernel", torch.nn.Parameter(_kernel(layer["kernel"])))
            self.register_parameter(f"{name}_bias", torch.nn.Parameter(_tensor(layer["bias"])))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        def weights(name: str) -> tuple[torch.Tensor, torch.Tensor]:
            return getattr(self, f"{name}_kernel"), getattr(self, f"{name}_bias")

        for stage, (_, depth) in enumerate(self.stages):
            x = functional.max_pool2d(x, 2) if stage else x
            for layer in range(depth):
                y = functional.conv2d(x, *weights(f"conv{stage}_{layer}"), padding=1)
                x = x + y.relu_() if layer else y.relu_()
        return functional.linear(x.mean((2, 3)), *weights(HEAD))


def _in_timm(classifier: Classifier) -> torch.nn.Module:
    import timm

    network, variables = classifier.weights
    model = timm.create_model(network.architecture, num_classes=network.classes)
    state = {key: torch.zeros_like(value) for key, value in model.state_dict().items()}
    for path, value in flatten_dict(variables).items():
        key = timm_checkpoints.tensor_name(path, model.pretrained_cfg["classifier"])
        state[key] = _kernel(value) if path[-1] == "kernel" else _tensor(value)
    model.load_state_dict(state)
    return model


def _kernel(kernel: np.ndarray) -> torch.Tensor:
    return _tensor(kernel.T if kernel.ndim == 2 else kernel.transpose(3, 2, 0, 1))


def _tensor(array: np.ndarray | tuple[float, ...]) -> torch.Tensor:
    return torch.tensor(np.ascontiguousarray(array, np.float32))
