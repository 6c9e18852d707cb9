"""The built-in models and fixed maps as docs/recompute.md describes them, from their tensors alone."""

import itertools
import math

import torch
from torch.nn import functional


def outputs_of(x, prior, tensors, fixed):
    for position, name in enumerate([] if prior["features"] == "none" else prior["features"].split("+")):
        own = {key[2:]: each for key, each in fixed.items() if key.startswith(f"{position}.")}
        x = MAPS[name](x, **own, **prior["feature_args"])
    return MODELS[prior["model"]](x, tensors, **prior["model_args"])


def dense(x, t, name):
    return functional.linear(x.flatten(1), t[f"{name}.weight"], t.get(f"{name}.bias"))


def convolved(x, t, name, stride, padding):
    return functional.conv2d(x, t[f"{name}.weight"], t.get(f"{name}.bias"), stride, padding)


def normed(x, t, name):
    parts = (t.get(f"{name}.{each}") for each in ("running_mean", "running_var", "weight", "bias"))
    return functional.batch_norm(x, *parts, eps=1e-5)


def numbers(t, first, step):
    return itertools.takewhile(lambda each: f"body.{each}.weight" in t, itertools.count(first, step))


def mlp(x, t, **_):
    for number in numbers(t, 1, 3):
        x = dense(x, t, f"body.{number}").relu()
    return dense(x, t, "head")


def tabular(x, t, **_):
    x = x.flatten(1)
    x = 5 * t["body.1.weight"] * x / (1 + (x / 3) ** 2).sqrt()
    for number in numbers(t, 2, 4):
        x = functional.gelu(normed(dense(x, t, f"body.{number}"), t, f"body.{number + 1}"))
    return dense(x, t, "head")


def ensemble(x, t, members=4, **_):
    x, outputs = x.flatten(1), []
    for member in range(members):
        own = {name: each.chunk(members)[member] for name, each in t.items() if each.ndim and "head" not in name}
        hidden = 5 * own["scales"] * x / (1 + (x / 3) ** 2).sqrt()
        for number in range(sum(name.startswith("layers.") for name in t)):
            hidden = functional.gelu(normed(dense(hidden, own, f"layers.{number}"), own, f"norms.{number}"))
        outputs.append(hidden)
    return dense(torch.cat(outputs, 1) / members, t, "head")


def convnet(x, t, stages=(1, 2, 2), stride=None, **_):
    layers = iter(sorted({int(name.split(".")[1]) for name in t if name.startswith("body.")}))
    stride = stride or math.ceil(min(x.shape[2:]) / 48)
    for count in stages:
        for position in range(count):
            x, stride = convolved(x, t, f"body.{next(layers)}", stride, stride), 1
            if position == count - 1 and min(x.shape[2:]) > 4:
                x = functional.max_pool2d(x, 2)
            x = normed(x, t, f"body.{next(layers)}").relu()
    return dense(functional.adaptive_avg_pool2d(x, [min(side, 4) for side in x.shape[2:]]), t, "head")


def allconv(x, t, **_):
    for name in ("body.0", "body.2", "body.4", "head"):
        x = functional.leaky_relu(convolved(x, t, name, 2 if name == "body.2" else 1, 1), 0.01)
    return x.mean((2, 3))


def resnet20(x, t, **_):
    def c(p, x, stride=1):
        return normed(convolved(x, t, f"{p}.0", stride, t[f"{p}.0.weight"].shape[-1] // 2), t, f"{p}.1")

    x = c("body.0", x).relu()
    for b in (f"body.{number}" for number in range(2, 11)):
        stride = 2 if b in ("body.5", "body.8") else 1
        residual = c(f"{b}.residual.2", c(f"{b}.residual.0", x, stride).relu())
        x = (residual + (x if stride == 1 else c(f"{b}.shortcut", x, 2))).relu()
    return dense(x.mean((2, 3)), t, "head")


def unit(x):
    return x.flatten(1) / x.flatten(1).norm(dim=1, keepdim=True).clamp(min=1e-12)


def aligned(g, n, directions):
    """Of the shape (rows, channels, directions, height, width)."""
    return (torch.einsum("kncyx,kd->ncdyx", torch.stack(g), directions.flatten(1)) / n[:, :, None]).relu()


def softened(cells, centering, softening):
    cells = cells - centering * cells.mean(1, keepdim=True)
    return cells / (cells.norm(dim=1, keepdim=True) + softening)


def fourier(x, frequencies, **_):
    phases = x.flatten(1) @ frequencies
    return torch.cat([phases.cos(), phases.sin()], 1) / math.sqrt(frequencies.shape[1])


def gradients(x, directions, selectivity=4, cell=4, step=3, softening=0.1, **_):
    p = functional.pad(x, (1, 1, 1, 1))
    g = p[..., 1:-1, 2:] - p[..., 1:-1, :-2], p[..., 2:, 1:-1] - p[..., :-2, 1:-1]
    n = (g[0] ** 2 + g[1] ** 2 + 1e-12).sqrt()
    responses = (n.sqrt()[:, :, None] * aligned(g, n, directions) ** selectivity).sum(1)
    return unit(softened(functional.avg_pool2d(responses, cell, step, cell // 4), 1, softening))


def hog_dct(x, directions, gamma=0.5, selectivity=8, centering=0.6, softening=0.3, **t):
    p = functional.pad(x.sign() * x.abs() ** gamma, (1, 1, 1, 1))
    f, r = p[..., 1:, 1:] - p[..., :-1, :-1], p[..., :-1, 1:] - p[..., 1:, :-1]
    g = (f + r) / math.sqrt(2), (f - r) / math.sqrt(2)
    n = torch.hypot(*g)
    responses = (n[:, :, None] * aligned(g, n.clamp(min=1e-12), directions) ** selectivity).mean(1)
    cells = softened((t["pool_down"] @ responses @ t["pool_across"].T).sqrt(), centering, softening)
    return unit(torch.einsum("ed,ndyx->neyx", t["orientation_basis"], t["cell_basis"] @ cells @ t["cell_basis"].T))


def deskew(image, border, x, y, spread=0.225, aspect=0.5, **_):
    background, (height, width) = (image * border).sum((2, 3), keepdim=True), image.shape[2:]
    mass = (image - background).abs().sum(1)

    def e(values):
        return (mass * values).sum((1, 2), keepdim=True) / mass.sum((1, 2), keepdim=True)

    u, v = x - e(x), y - e(y)
    std_y = (e(v**2) + 1 / (3 * height**2)).sqrt()
    k = e(u * v) / std_y**2
    std_x = (e((u - k * v) ** 2) + 1 / (3 * width**2)).sqrt()
    t = y * std_y / (2 * spread)
    at = e(x) + x * std_x**aspect * std_y ** (1 - aspect) / (2 * spread) + k * t, e(y) + t
    return background + functional.grid_sample(
        image - background, torch.stack(torch.broadcast_tensors(*at), 3), align_corners=False
    )


MODELS = {each.__name__: each for each in (mlp, tabular, ensemble, convnet, allconv, resnet20)}
MODELS["linear"] = lambda x, t: dense(x, t, "head")
MAPS = {"fourier": fourier, "gradients": gradients, "hog-dct": hog_dct, "deskew": deskew}
