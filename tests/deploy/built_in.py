"""Every built-in model and fixed map, with random tensors."""

import torch

from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.models.registry import FEATURE_MAPS, MODELS
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import build_network
from tests.support import ROOT

SETTINGS = {name: PriorSettings(model=name, model_args={} if name == "linear" else {"width": 4}) for name in MODELS}
SETTINGS |= {name: PriorSettings(model="linear", features=name) for name in FEATURE_MAPS if name != "none"}


def random_network(settings, shape=(3, 52, 50)):
    """With some pixels for it. No layer is left at zero, or as the identity."""
    schema, random = Schema(kind="images", shape=shape, classes=("a", "b", "c")), torch.Generator().manual_seed(0)
    network = build_network(settings, Preprocessing(schema), ModelSources(ROOT), seed=0, start={})
    for tensor in network.module.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.1 * torch.randn(tensor.shape, generator=random).clamp(-3, 3)
    return network, torch.randint(256, (5, *shape), generator=random, dtype=torch.uint8).numpy()
