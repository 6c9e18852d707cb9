"""Refuses a backbone that does not suit the data, and tries a text encoder on a few rows."""

import numpy as np
import torch

from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.spelling import quoted
from pbtune.errors import SettingError, as_setting_error
from pbtune.learning.hyperparameters import PriorSettings
from pbtune.learning.model_sources import ModelSources
from pbtune.learning.text_encoder import texts_in, with_text_steps
from pbtune.logs import note_once
from pbtune.models.hub_files import is_on_hub
from pbtune.usercode import is_reference

_MEASURED_TEXTS = 2000


def check_backbone(settings: PriorSettings, preprocessing: Preprocessing) -> None:
    name, schema = settings.backbone, preprocessing.schema
    if schema.text_positions:
        if not is_on_hub(name):
            raise SettingError("prior.backbone", name, "data.text needs a text encoder, as hf/NAME or hf/FOLDER")
        if not settings.frozen:
            raise SettingError("prior.frozen", False, "a text encoder cannot be fine-tuned here; remove the key")
        if settings.backbone_size:
            raise SettingError("prior.backbone_size", settings.backbone_size, "it is for images; remove the key")
    elif name and not is_reference(name) and preprocessing.steps:
        remedy = "it takes pixels in [0, 1] and scales them itself; give images, or set data.standardize: false"
        if schema.kind == "table":
            remedy = "a backbone takes images, or the columns of a table that are listed under data.text"
        raise SettingError("prior.backbone", name, remedy)


def with_tried_encoder(
    preprocessing: Preprocessing, settings: PriorSettings, sources: ModelSources, dataset: Dataset, sample: np.ndarray
) -> Preprocessing:
    """Fitted to the `sample`, for a dry run alone. It also says how the texts are read, and how many are cut short."""
    if dataset.texts is None:
        return preprocessing
    encoder, schema = sources.text_encoder(settings, torch.device("cpu")), dataset.schema
    with as_setting_error("prior.backbone", settings.backbone):
        encoder.check(list(texts_in(sample, schema).flat))
        features = encoder.features(texts_in(sample, schema))
    reading = encoder.reading
    note = (
        f"{settings.backbone} reads up to {reading.max_tokens} tokens of a text, and gives {features.shape[2]} "
        f"features ({' and '.join(reading.pooling)} pooling)"
    )
    if note not in dataset.notes:
        dataset.notes.append(note)
        measured = dataset.texts.at(slice(None, None, 1 + len(dataset.targets) // _MEASURED_TEXTS))
        for position, texts in zip(schema.text_positions, measured.T, strict=True):
            if share := np.mean(encoder.tokenize(list(texts))[1]):
                note_once(
                    f"about {max(share, 0.01):.0%} of the texts in {quoted(schema.columns[position].name)} have more "
                    f"than {reading.max_tokens} tokens, and only their beginning is read"
                )
    return with_text_steps(preprocessing, features, standardize=True)
