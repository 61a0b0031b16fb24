"""The peer: the margin-gate attack, written as a PyTorch expert would."""

import torch

import attacks
from experiments.benchmarks.torch_models import Twin


class TorchAttack:
    def __init__(self, twin: Twin, gate: attacks.Gate) -> None:
        self.logits, self.device = twin, twin.device
        self.threshold, self.temperature = float(gate.threshold), float(gate.temperature)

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
