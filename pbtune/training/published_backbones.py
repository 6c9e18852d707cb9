"""Builds the image backbone that `prior.backbone` names, whichever library publishes it."""

from collections.abc import Mapping

from torch import Tensor

from pbtune.data.versions import READERS
from pbtune.errors import InputError, SettingError
from pbtune.models.backbone import Backbone, library_model
from pbtune.models.hub_files import is_on_hub
from pbtune.models.hugging_face import PooledImages, build_model
from pbtune.models.model_cards import ImageInput
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources, as_weights_error
from pbtune.training.weight_names import start_from


def expected_images(name: str, sources: ModelSources) -> ImageInput:
    if not is_on_hub(name):
        return library_model(name).expected
    if (expected := sources.card(name, for_text=False).image) is None:
        raise InputError("it was stored as a text encoder")
    return expected


def image_backbone(
    settings: PriorSettings, sources: ModelSources, start: Mapping[str, Tensor], reader: int
) -> Backbone:
    """Build a published backbone, with the weights `start` if there are any.

    Those are for images of the published size.
    """
    name, side = str(settings.backbone), settings.backbone_size
    expected = expected_images(name, sources)
    follows_weights = READERS[reader].follows_backbone
    with as_weights_error(settings):
        if is_on_hub(name):
            model = build_model(sources.card(name, for_text=False).config, start, for_text=False)
            return Backbone(PooledImages(model), expected, side, plain_resizing=not follows_weights)
        network = (published := library_model(name)).build()
        if start:
            start_from(network, start, reader=reader)
    if side not in (None, expected.side) and follows_weights:
        try:
            network = published.for_side(network, int(side or 0))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            problem = f"{name} cannot take that size ({error}); its own is {expected.side}"
            raise SettingError("prior.backbone_size", side, problem) from error
    return Backbone(network, expected, side, plain_resizing=not follows_weights)
