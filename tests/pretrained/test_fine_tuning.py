"""Backbones that train with their heads: a text encoder, whole or through adapters, and image backbones with those."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pbtune
from pbtune.training.measure import predict
from pbtune.trial.head_alone import on_head_alone
from tests.pretrained.tiny_models import on_text, tickets, write_encoder
from tests.support import create, pictures, run, tiny

WHOLE = {"prior__frozen": False}
LORA = {"prior__lora": {"rank": 2}, "prior__noise_on": ["adapters"]}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("models") / "encoder")


def tuned(encoder, **changes):
    return on_text(encoder, text=("message", "subject"), ignore=("hours",), prior__lr=0.01, **changes)


@pytest.mark.parametrize("way", [WHOLE, LORA], ids=["whole", "lora"])
def test_a_tuned_encoder_is_certified_and_predicts_from_raw_text_by_itself(encoder, tmp_path, way):
    tickets().to_csv(tmp_path / "tickets.csv", index=False)
    study = run(tuned(encoder, data__source=str(tmp_path / "tickets.csv"), prior__epochs=6, **way), tmp_path)
    assert study.certificate["bound"] < 0.2
    assert pbtune.verify(study.bundle).risks_measured
    given, found = load_file(encoder / "model.safetensors"), load_file(study.bundle / "holdout.safetensors")
    name = "embeddings.word_embeddings.weight"
    assert torch.equal(given[name], found[f"backbone.model.{name}"]) == (way is LORA)
    assert any(each.any() for name, each in found.items() if "lora_B" in name) == (way is LORA)
    assert ("peft" in (study.bundle / "requirements.txt").read_text()) == (way is LORA)

    network, fresh = pbtune.load(shutil.copytree(study.bundle, tmp_path / "moved"), "drawn"), tickets(60, seed=1)
    assert (network.predict(fresh) == fresh["topic"]).mean() > 0.85
    alone = [network.predict_proba(fresh[row : row + 1])[0] for row in range(4)]
    assert np.array_equal(alone, network.predict_proba(fresh)[:4])


def test_padding_in_training_changes_no_text_and_the_head_alone_predicts_as_the_whole(encoder, tmp_path):
    context = create(tuned(encoder, **WHOLE), tmp_path, tickets(80)).context()
    data = context.prepare(context.spec.settings_at({})[0])
    module, inputs = data.network.module, data.bound_rows.inputs(torch.arange(20))
    with torch.no_grad():
        exact = module.features(inputs)
    torch.testing.assert_close(module.features(inputs), exact, atol=1e-4, rtol=0)
    head, draw = on_head_alone(data, with_training_rows=False), torch.randn(data.network.space.size)
    assert head.network.module is module.head
    whole, quick = (predict(each.network, each.bound_rows, None, draw).values for each in (data, head))
    assert np.array_equal(whole, quick)


def test_a_tuned_prior_owes_nothing_to_the_texts_of_bound_rows(encoder, tmp_path):
    table = tickets(80)
    first = run(tuned(encoder, **LORA), tmp_path / "first", table)
    bound = load_file(first.bundle / "holdout-rows.safetensors")["bound"].numpy()
    table.loc[bound] = tickets(80, seed=5).loc[bound]
    hashes = [
        [json.loads(path.read_text())["sha256"] for path in sorted(each.path.glob("priors/*/epoch-????.json"))]
        for each in (first, run(tuned(encoder, **LORA), tmp_path / "second", table))
    ]
    assert hashes[0] == hashes[1] != []


def test_an_image_backbone_with_adapters_stores_them_alone_for_each_epoch(tmp_path):
    timm = pytest.importorskip("timm")
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), given := tmp_path / "given.safetensors")
    document = tiny(
        prior__backbone="timm/test_resnet",
        prior__backbone_size=16,
        prior__weights=str(given),
        prior__weights_never_saw_data=True,
        prior__model="linear",
        prior__lora={"rank": {"values": [1, 2]}},
        prior__precision="float32",
    )
    study, (images, _) = run(document, tmp_path, pictures(60)), pictures(5, seed=1)
    assert [trial["state"] for trial in study.status()["trials"]] == ["complete"] * 2
    assert max(path.stat().st_size for path in study.path.glob("priors/**/*.safetensors")) < given.stat().st_size / 4
    assert len(pbtune.load(study.path).predict(images)) == 5


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        ({"r": 8}, "prior.lora.r.*unknown key"),
        ({"rank": 0}, "prior.lora.rank.*from 1"),
        ({"rank": 2, "layers": "q_proj"}, "prior.lora.layers.*query, key, value"),
    ],
)
def test_adapters_that_cannot_be_are_refused(encoder, lora, message):
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.check(tuned(encoder, prior__lora=lora), data=tickets(60))


def test_adapters_need_a_backbone():
    with pytest.raises(pbtune.InputError, match="prior.lora.*name one as prior.backbone"):
        pbtune.check(tiny(prior__lora={"rank": 2}), data=pictures())
