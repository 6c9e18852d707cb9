"""Image backbones of timm, torchvision and Hugging Face: their sizes, their resizing, and what travels with them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

import pbtune
from pbtune.errors import InputError
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.published_backbones import image_backbone
from tests.pretrained.tiny_models import SMALL, write_encoder
from tests.support import pictures, run, tiny

PIXELS = torch.rand(2, 3, 20, 20, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """A classifier for 32 pixels, so its encoder has no trained pooler."""
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("models") / "vit"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.ViTConfig(image_size=32, patch_size=8, initializer_range=0.2, **SMALL)
        transformers.ViTForImageClassification(config).save_pretrained(folder)
    processing = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3, "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processing))
    return folder


def on_backbone(name, **overrides):
    own = {"prior__backbone": name, "prior__weights_never_saw_data": True, "prior__model": "linear"}
    return tiny(**own | overrides)


def built(name, side=None, start=None, reader=2):
    settings, sources = PriorSettings(backbone=name, backbone_size=side), ModelSources(Path(), frozen=False)
    return image_backbone(
        settings, sources, sources.starting_weights(settings) if start is None else start, reader
    ).eval()


def write_mixed_folder(root):
    random = np.random.default_rng(0)
    for number in range(60):
        pixels = random.integers(100, size=(*random.integers(40, 90, 2), 3), dtype=np.uint8)
        pixels[..., number % 2] += 150
        (root / "rg"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "rg"[number % 2] / f"{number}.png")
    return root


def test_mixed_sizes_are_read_at_the_backbones_own_and_the_certificate_stands_alone(vit, tmp_path):
    folder, images = shutil.copytree(vit, tmp_path / "vit"), write_mixed_folder(tmp_path / "images")
    study = run(on_backbone(f"hf/{folder}", data__source=str(images), prior__backbone_size=80), tmp_path / "runs")
    shutil.rmtree(folder)
    settings = study.store.settings()["data"]
    assert (study.store.manifest.data.row_schema.shape, settings["resampling"]) == ((3, 80, 80), "bicubic")
    assert pbtune.verify(study.bundle).risks_measured
    network = pbtune.load(study.bundle)
    assert set(network.predict(images / "g")) == {"g"}
    with Image.open(file := images / "r" / "0.png") as image:
        resized = np.asarray(image.resize((80, 80), Image.Resampling.BICUBIC))
    assert np.array_equal(network.predict_proba(file), network.predict_proba(resized))
    assert np.array_equal(network.predict_proba(file), network.predict_proba(images / "r")[:1])


def test_a_hugging_face_backbone_gives_what_transformers_does(vit):
    import transformers

    images, model = functional.interpolate(PIXELS, 32), transformers.ViTForImageClassification.from_pretrained(vit).vit
    assert torch.allclose(built(f"hf/{vit}")(images), model((images - 0.5) / 0.25)[0][:, 0], atol=1e-5)


def test_a_hugging_face_backbone_is_fine_tuned(vit, tmp_path):
    changes = {"prior__frozen": False, "prior__noise_on": "head", "prior__epochs": 1, "prior__backbone_size": 16}
    assert pbtune.verify(run(on_backbone(f"hf/{vit}", **changes), tmp_path, pictures(40)).bundle).risks_measured


def test_a_text_encoder_is_no_image_backbone(tmp_path):
    with pytest.raises(InputError, match="takes no images"):
        pbtune.check(on_backbone(f"hf/{write_encoder(tmp_path)}"), data=pictures(40), workspace=tmp_path)


def test_images_are_resized_as_pillow_did_for_the_weights_but_not_by_reader_1():
    pytest.importorskip("timm")
    seen = []
    for reader, side in ((2, 48), (2, 9), (1, 48)):
        backbone = built("timm/resnet10t", side, {}, reader)
        backbone.network = torch.nn.Identity()
        seen.append(backbone(PIXELS) * backbone.deviation + backbone.mean)
    for found, side in zip(seen, (48, 9), strict=False):
        expected = Image.fromarray(PIXELS[0, 0].numpy()).resize((side, side), Image.Resampling.BICUBIC)
        assert np.allclose(found[0, 0], np.clip(expected, 0, 1), atol=1e-5)
    assert torch.allclose(seen[2], functional.interpolate(PIXELS, 48, mode="bilinear"), atol=1e-6)


def test_a_timm_transformer_takes_another_size():
    native = pytest.importorskip("timm").create_model("test_vit")
    backbone = built("timm/test_vit", 64, native.state_dict())
    assert backbone(PIXELS).shape == (2, native.num_features)
    assert backbone.network.pos_embed.shape[1] == 1 + (64 // 16) ** 2
    assert torch.equal(backbone.network.pos_embed[:, 0], native.pos_embed[:, 0])
    assert torch.equal(backbone.network.blocks[0].attn.qkv.weight, native.blocks[0].attn.qkv.weight)


def test_a_torchvision_backbone_with_a_file_of_weights(tmp_path):
    from torchvision import models

    classifier = models.shufflenet_v2_x0_5().eval()
    save_file(classifier.state_dict(), file := tmp_path / "weights.safetensors")
    name = "torchvision/shufflenet_v2_x0_5"
    backbone = built(name, 20, classifier.state_dict())
    expected = classifier((PIXELS - backbone.mean) / backbone.deviation)
    assert torch.allclose(classifier.fc(backbone(PIXELS)), expected, atol=1e-6)
    settings = on_backbone(name, prior__weights=str(file), prior__backbone_size=16, prior__epochs=1)
    assert pbtune.verify(run(settings, tmp_path, pictures(40)).bundle).risks_measured
    for wrong, message in ((f"{name}.V9", "has IMAGENET1K_V1"), ("torchvision/raft_small", "no such classifier")):
        with pytest.raises(InputError, match=message):
            pbtune.check(on_backbone(wrong), data=pictures(40), workspace=tmp_path)


@pytest.mark.slow
def test_a_torchvision_transformer_takes_another_size():
    assert built("torchvision/vit_b_32", 64, {})(PIXELS).shape == (2, 768)
