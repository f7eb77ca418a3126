from __future__ import annotations

import torch


def likeliest(probabilities: torch.Tensor) -> torch.Tensor:
    """The first class with the greatest probability, as bytes. On a CPU, `argmax` takes several times as long."""
    probabilities = probabilities.detach()
    best, classes = probabilities[0].clone(), torch.zeros_like(probabilities[0], dtype=torch.uint8)
    for number, probability in enumerate(probabilities[1:], start=1):
        torch.maximum(classes, (probability > best).view(torch.uint8) * number, out=classes)
        torch.maximum(best, probability, out=best)
    return classes
