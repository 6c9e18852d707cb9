"""The defaults that a pretrained backbone brings. They are filled in before the data is read, which they steer."""

from dataclasses import replace
from pathlib import Path

from pbtune.common.usercode import is_reference
from pbtune.config.document import Document, overridden
from pbtune.config.spec import Spec
from pbtune.data.settings import MAX_IMAGE_SIDE
from pbtune.errors import as_setting_error
from pbtune.execution.executor import Executor, has_gpus
from pbtune.training.model_sources import ModelSources
from pbtune.training.published_backbones import expected_images

DEFAULT_TEXT_ENCODER = "hf/sentence-transformers/all-MiniLM-L6-v2"


def with_backbone_defaults(document: Document, spec: Spec, base: Path) -> Document:
    """Fill in the defaults that a pretrained backbone brings. `spec` is `document` as read without them."""
    if spec.data.text:
        is_named = any(spec.prior.values("backbone"))
        return document if is_named else overridden(document, {"prior.backbone": DEFAULT_TEXT_ENCODER})
    names = [name for name in spec.prior.values("backbone") if name and not is_reference(name)]
    if not names or not spec.data.rules.follows_backbone or (spec.data.mixed_size and spec.data.resampling):
        return document
    sources, expected = ModelSources(base, frozen=False), []
    for name in names:
        with as_setting_error("prior.backbone", name):
            expected.append(expected_images(name, sources))
    side = max(size or each.side for each in expected for size in spec.prior.values("backbone_size"))
    resampling = "bicubic" if expected[0].interpolation == "bicubic" else "bilinear"
    defaults = {
        "data.mixed_size": spec.data.mixed_size or min(side, MAX_IMAGE_SIDE),
        "data.resampling": spec.data.resampling or resampling,
    }
    return overridden(document, defaults)


def on_gpus_if_any(document: Document, spec: Spec, executor: Executor) -> Document:
    """Give a study's text encoder a GPU if there is one, unless its file decides.

    A frozen encoder needs it only before the trials, whose small heads leave it to others.
    """
    decides = {"gpus", "encoder_gpus"} & (document.get("resources") or {}).keys()
    if not spec.data.text or decides or "--wait" in executor.options:
        return document
    if not has_gpus(executor, replace(spec.resources, gpus=1.0)):
        return document
    is_tuned = any(each.tunes_backbone for each in spec.prior.examples(("frozen", "lora"), always=("frozen", "lora")))
    return overridden(document, {"resources.gpus" if is_tuned else "resources.encoder_gpus": 1.0})
