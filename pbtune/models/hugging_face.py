"""Builds a model of transformers from a configuration and tensors. It opens no file, and runs no remote code."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from pbtune.common.logs import quiet_loggers
from pbtune.errors import InputError
from pbtune.models.libraries import backbone_library

# With these, and with private keys, a configuration could make transformers fetch code, kernels or another model.
_FETCHING = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "backbone")
_FETCHING_TYPES = ("mra", "yoso", "rwkv")  # on a GPU, they run kernels from the hub whatever they are told


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: plain_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and key not in _FETCHING
    }


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    transformers = backbone_library("transformers")
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with quiet_loggers("transformers"):
            yield transformers
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()


def build_model(config: dict[str, Any], weights: Mapping[str, Tensor], *, for_text: bool) -> Any:
    """Build the encoder without any head, in float32 and evaluation mode. With no `weights`, its own are left unset."""
    with quiet_transformers() as transformers:
        try:
            kind, settings = _class_and_settings(transformers, plain_config(config), for_text)
            if weights:
                model, found = kind.from_pretrained(
                    None,
                    config=settings,
                    state_dict=dict(weights),
                    dtype=torch.float32,
                    use_kernels=False,  # or on a GPU, layers are swapped for code from the hub
                    output_loading_info=True,
                )
            else:
                with import_module("transformers.initialization").no_init_weights():
                    model, found = kind(settings).float(), {"missing_keys": []}
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"transformers cannot build it from these weights: {error!r}") from error
    if hasattr(getattr(model, "pooler", None), "dense"):  # it serves a head, and is often published untrained
        model.pooler = None
    if lacking := sorted(name for name in found["missing_keys"] if name in model.state_dict()):
        raise InputError(f"the weights do not fit the model: they lack {lacking[0]!r} and {len(lacking) - 1} more")
    return (model.get_encoder() if settings.is_encoder_decoder else model).eval()


def _class_and_settings(transformers: Any, config: dict[str, Any], for_text: bool) -> tuple[Any, Any]:
    if (name := config["model_type"]) not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no model of the type {name!r}, and a model's own code is "
            "never run; upgrade transformers, or use another model"
        )
    settings = transformers.CONFIG_MAPPING[name].from_dict(config)
    settings = getattr(settings, "text_config" if for_text else "vision_config", settings)  # one tower of CLIP's two
    _refuse_fetching(settings.to_dict())
    encoders = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    kind = (encoders if for_text and type(settings) in encoders else transformers.MODEL_MAPPING)[type(settings)]
    if kind.main_input_name != ("input_ids" if for_text else "pixel_values"):
        remedy = "remove data.text" if for_text else "for a text encoder, name the columns under data.text"
        raise InputError(f"a model of the type {name!r} takes no {'text' if for_text else 'images'}; {remedy}")
    return kind, settings


def _refuse_fetching(config: dict[str, Any]) -> None:
    """Refuse a configuration that may fetch code or open other files.

    A part that wraps one of timm's models hands timm its arguments, which can name a repository or a pickle.
    """
    name = str(config.get("model_type"))
    if name in _FETCHING_TYPES or name.startswith("timm") or {"architecture", "model_args"} <= config.keys():
        raise InputError(
            f"a model of the type {name!r} may fetch code or open other files, which is never allowed; use another "
            "model, or write one of timm's as timm/NAME"
        )
    for part in config.values():
        if isinstance(part, dict):
            _refuse_fetching(part)


class PooledImages(nn.Module):
    """One vector for each image: the model's pooled output, or else its first token or its map's mean."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        if getattr(model.config, "mask_ratio", 0):
            raise InputError("a masked autoencoder hides random patches, so it is no fixed function of an image")

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels, return_dict=True, **self._options)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        states = output["last_hidden_state"]
        return states[:, 0] if states.ndim == 3 else states.flatten(2).mean(2)
