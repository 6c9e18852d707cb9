"""Augments a whole batch of images at once, on its device."""

import torch
from torch import Tensor
from torch.nn import functional


def augment(images: Tensor, *, shift: int, flip: bool) -> Tensor:
    """Move each image by up to `shift` pixels each way, and mirror about half of them."""
    count, device = len(images), images.device
    if shift:
        rows, columns = images.shape[2:]
        windows = functional.pad(images, (shift,) * 4).unfold(2, rows, 1).unfold(3, columns, 1)
        down, across = torch.randint(2 * shift + 1, (2, count), device=device)
        images = windows[torch.arange(count, device=device), :, down, across]
    if flip:
        # Batches are shuffled, so their first half is a random one.
        images = torch.cat([images[: count // 2].flip(3), images[count // 2 :]])
    return images
