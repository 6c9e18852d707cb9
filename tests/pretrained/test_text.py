"""Tables with free text, from the study file to predictions on a machine that has no encoder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pbtune
from pbtune.checks.findings import examine
from pbtune.common.caveats import WarningId
from pbtune.common.hashing import file_digest
from pbtune.data.settings import DataSettings
from pbtune.data.split import partition
from pbtune.data.tables.table import load_table
from pbtune.errors import InputError, VerificationError
from pbtune.models.hugging_face import build_model
from pbtune.study.backbone_defaults import DEFAULT_TEXT_ENCODER
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.text_encoder import TextEncoder
from tests.pretrained.tiny_models import MAX_TOKENS, SMALL, on_text, tickets, write_encoder
from tests.support import ROOT, create, invoke, reseal, resume, run, write_study

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("models") / "encoder")


def loaded(folder):
    return ModelSources(folder.parent, frozen=False).text_encoder(PriorSettings(backbone=f"hf/{folder.name}"), CPU)


@pytest.fixture(scope="module")
def study(encoder, tmp_path_factory):
    """On text alone, at two splits. The encoder's folder is gone once it has been frozen."""
    place = tmp_path_factory.mktemp("text")
    tickets().to_csv(place / "tickets.csv", index=False)
    shutil.copytree(encoder, place / "encoder")
    settings = on_text("encoder", data__source="tickets.csv", data__test=0.1, prior__split=[0.4, 0.6], prior__epochs=4)
    unstarted = create(write_study(place / "tickets.yaml", settings), place / "runs")
    shutil.rmtree(place / "encoder")
    encoded, features = [], TextEncoder.features
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TextEncoder, "features", lambda self, texts: encoded.append(len(texts)) or features(self, texts))
        finished = resume(unstarted.path)
    finished.encoded = encoded
    return finished


def test_a_study_learns_from_text_and_encodes_each_row_once(study):
    assert study.certificate["bound"] < 0.2
    assert "pretrained-weights" in study.certificate["assumption_ids"]
    assert study.certificate["warnings"] == []
    assert study.encoded[0] == 300
    assert [rows <= 128 for rows in study.encoded[1:]] == [True, True]  # each network's check of the cached rows
    assert pbtune.verify(study.bundle).risks_measured


def test_the_certificate_stands_alone_and_holds_no_text(study, tmp_path):
    folder, fresh = shutil.copytree(study.bundle, tmp_path / "moved"), tickets(40, seed=1)
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not any(text.encode() in stored for text in tickets()["message"])
    network = pbtune.load(folder)
    predicted = network.predict(fresh)
    assert (predicted == fresh["topic"]).mean() > 0.85
    assert list(network.predict(list(fresh["message"]))) == list(network.predict(fresh["message"])) == list(predicted)
    fresh[["message"]].to_csv(tmp_path / "new.csv", index=False)
    invoke("predict", folder, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["prediction"]) == list(predicted)
    with pytest.raises(InputError, match="give a list of them"):
        network.predict("my new card " * 100)
    for file in (folder / "weights").iterdir():
        before = file.read_bytes()
        file.write_bytes(before + b" ")
        with pytest.raises(VerificationError, match=file.name):
            pbtune.load(folder)
        file.write_bytes(before)


def test_a_text_gets_the_same_bits_in_any_company(study):
    texts = [*tickets(60, seed=2)["message"], "", "card " * 500, "loan", "☃"]
    network = pbtune.load(study.bundle)
    together = network.predict_proba(texts)
    assert np.array_equal(network.predict_proba(texts[::-1])[::-1], together)
    for position in (0, 17, -4, -3, -2, -1):
        assert np.array_equal(network.predict_proba([texts[position]])[0], together[position])
    assert np.array_equal(network.predict_proba([None, "N/A", "card " * MAX_TOKENS]), together[[-4, -4, -3]])


def test_the_scaling_is_that_of_the_prior_rows_and_verify_checks_it(study, encoder, tmp_path):
    description = json.loads((study.bundle / "holdout.json").read_text())
    [step], bound = description["preprocessing"]["steps"], study.certificate["holdout"]
    rows = partition(load(tickets()[["message", "topic"]]), 0, 0.1).prior_rows(bound["split"])
    features = loaded(encoder).features(tickets()[["message"]].to_numpy(object)[rows])[:, 0]
    assert step["center"] == pytest.approx(features.mean(0), abs=1e-6)
    assert step["scale"][1:] == pytest.approx(features.std(0)[1:], rel=1e-4)
    assert step["scale"][0] > 1e-3 > features.std(0)[0]

    folder = shutil.copytree(study.bundle, tmp_path / "forged")
    reseal(folder / "holdout.json", lambda content: content["preprocessing"]["steps"][0]["center"].__setitem__(3, 0.9))
    hashed = {"holdout.json": file_digest(folder / "holdout.json")}
    reseal(folder / "certificate.json", lambda content: content["files"].update(hashed))
    with pytest.raises(VerificationError, match="not what the prior rows give"):
        pbtune.verify(folder, data=study.path.parents[1] / "tickets.csv")


def test_priors_owe_nothing_to_the_texts_of_bound_rows(encoder, tmp_path):
    table, other = tickets(80), tickets(80, seed=5)
    prior_rows = partition(load(table[["message", "topic"]]), 0, None).prior_rows(0.5)
    other.loc[prior_rows] = table.loc[prior_rows]
    studies = [run(on_text(encoder), tmp_path / str(number), each) for number, each in enumerate((table, other))]
    first, second = (
        [path.read_bytes() for path in sorted(each.path.glob("priors/*/epoch-????.json"))] for each in studies
    )
    assert first == second != []


def test_certify_reads_text_as_the_study_did_and_refuses_its_rows(study, tmp_path):
    fresh = tickets(200, seed=3)[["topic", "message"]]
    given = pbtune.certify(fresh, model=study.bundle, out=tmp_path / "given")
    errors = pbtune.load(study.bundle).predict(fresh) != fresh["topic"]
    assert given.certificate["given"]["empirical_risk"] == pytest.approx(errors.mean())
    assert list(pbtune.load(tmp_path / "given").predict(fresh) != fresh["topic"]) == list(errors)
    seen = tickets()[["topic", "message"]][:100]
    with pytest.raises(InputError, match="the model has seen them"):
        pbtune.certify(seen.assign(message=seen["message"].str.upper()), model=study.bundle, out=tmp_path / "seen")


def test_a_regression_on_two_texts_beside_a_number(encoder, tmp_path):
    table = tickets()
    table.loc[5, "message"] = "loan rate " * 5000
    settings = on_text(encoder, ("subject", "message"), ("topic",), "hours", task="regression", prior__epochs=8)
    study = run(settings | {"loss": "absolute"}, tmp_path, table)
    fresh, network = tickets(50, seed=1), pbtune.load(study.bundle)
    assert np.abs(network.predict(fresh) - fresh["hours"]).mean() < 3.5  # the best constant has 5
    assert network.predict(fresh.iloc[3]) == network.predict(fresh)[3]
    assert (network.predict(fresh.assign(age=fresh["age"] + 20)) > network.predict(fresh)).all()
    assert pbtune.verify(study.bundle).risks_measured


@pytest.mark.parametrize("pooling", [None, "cls_token", "max_tokens"])
def test_features_are_pooled_as_the_model_declares(pooling, tmp_path):
    transformers = pytest.importorskip("transformers")

    folder, texts = write_encoder(tmp_path / "encoder", pooling), ["Please help", "my new card is old " * 10]
    tokenizer, model = (each.from_pretrained(folder) for each in (transformers.AutoTokenizer, transformers.AutoModel))
    for text, found in zip(texts, loaded(folder).features(np.array(texts, object)[:, None]), strict=True):
        [states] = model(**tokenizer(text, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"))[0].detach()
        pooled = {None: states.mean(0), "cls_token": states[0], "max_tokens": states.amax(0)}[pooling]
        assert found[0] == pytest.approx((pooled / pooled.norm() if pooling else pooled).numpy(), abs=1e-5)


def test_check_tells_how_texts_are_read_and_cut(encoder, tmp_path, caplog):
    table = tickets(100).rename(columns={"message": "letter"})
    table.loc[:19, "letter"] += " please" * 30
    checked = str(pbtune.check(on_text(encoder, ["letter"]), data=table, workspace=tmp_path))
    assert f"reads up to {MAX_TOKENS} tokens of a text, and gives 16 features (mean pooling)" in checked
    assert f"about 20% of the texts in 'letter' have more than {MAX_TOKENS} tokens" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prior__weights_never_saw_data": False}, "weights_never_saw_data"),
        ({"prior__weights_never_saw_data": False, "prior__backbone": None}, f"starts from {DEFAULT_TEXT_ENCODER}"),
        ({"prior__backbone": "timm/resnet18"}, "needs a text encoder"),
        ({"prior__backbone": "hf/./nowhere"}, "there is no folder"),
        ({"text": ["topic"]}, "is the target"),
        ({"text": ["mesage"]}, "Did you mean 'message'"),
        ({"text": []}, "listed under data.text"),
    ],
)
def test_what_is_refused(encoder, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        pbtune.check(on_text(encoder, **changes), data=tickets(60), workspace=tmp_path)


def test_no_code_or_pickle_of_a_model_is_run(encoder, tmp_path):
    folder, marker = shutil.copytree(encoder, tmp_path / "encoder"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w')\nfrom transformers import BertConfig, BertModel")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.BertConfig", "AutoModel": "own.BertModel"}
    (folder / "config.json").write_text(json.dumps(config))
    pbtune.check(on_text(folder), data=tickets(60), workspace=tmp_path)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="no model.safetensors"):
        pbtune.check(on_text(folder), data=tickets(60), workspace=tmp_path)
    shutil.copy(encoder / "model.safetensors", folder)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="never run"):
        pbtune.check(on_text(folder), data=tickets(60), workspace=tmp_path)
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(InputError, match="they lack"):
        pbtune.check(on_text(folder), data=tickets(60), workspace=tmp_path)
    assert not marker.exists()


def test_no_kernel_is_fetched_and_no_file_is_opened_through_timm(encoder, tmp_path):
    assert not loaded(encoder).module.use_kernels
    with pytest.raises(InputError, match="'yoso' may fetch code"):
        build_model({"model_type": "yoso", **SMALL}, {}, for_text=True)
    tower = {
        "architecture": "test_resnet",
        "num_classes": 2,
        "model_args": {"checkpoint_path": str(tmp_path / "pickle.pt")},
    }
    for config in ({"model_type": "timm_wrapper"} | tower, {"model_type": "gemma3n_vision"} | tower):
        for whole in (config, {"model_type": "llava", "vision_config": config}):
            with pytest.raises(InputError, match="may fetch code"):
                build_model(whole, {}, for_text=False)


def test_an_encoder_that_remembers_earlier_texts_is_refused(encoder, tmp_path):
    """BigBird gives up its sparse attention for good at the first short text."""
    transformers, folder = pytest.importorskip("transformers"), shutil.copytree(encoder, tmp_path / "encoder")
    config = transformers.BigBirdConfig(
        vocab_size=32, max_position_embeddings=MAX_TOKENS, block_size=2, num_random_blocks=1, sep_token_id=3, **SMALL
    )
    transformers.BigBirdModel(config).save_pretrained(folder)
    with pytest.raises(InputError, match="features change from call to call"):
        loaded(folder).check(["my new card is old"])


def test_a_cached_model_is_read_offline_and_its_unknown_pooling_is_mentioned(encoder, tmp_path, monkeypatch, caplog):
    constants, revision = pytest.importorskip("huggingface_hub.constants"), "0" * 40
    shutil.copytree(encoder, tmp_path / "models--own--tiny" / "snapshots" / revision)
    (tmp_path / "models--own--tiny" / "refs").mkdir()
    (tmp_path / "models--own--tiny" / "refs" / "main").write_text(revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    pbtune.check(on_text("own/tiny"), data=tickets(60), workspace=tmp_path)
    assert "could not be asked whether own/tiny has a modules.json" in caplog.text
    with pytest.raises(InputError, match="copy the model to a folder"):
        pbtune.check(on_text("own/other"), data=tickets(60), workspace=tmp_path)


def test_two_encoders_with_groups_and_claims_and_an_edited_text(encoder, tmp_path):
    table, file = tickets(160).assign(author=np.arange(160) // 2, desk=["x", "y"] * 80), tmp_path / "t.csv"
    names = [f"hf/{each}" for each in (encoder, write_encoder(tmp_path / "other", "max_tokens"))]
    claims = [{"metric": "error"}, {"metric": "error", "by": "desk"}]
    settings = on_text(encoder, prior__backbone=names, data__source="t.csv", data__group="author", claims=claims)
    table.to_csv(file, index=False)
    unstarted = create(write_study(tmp_path / "two.yaml", settings), tmp_path / "runs")
    context = unstarted.context()
    first, second = (context.prepare(context.spec.prior.at({"prior.backbone": name})) for name in names)
    assert not torch.equal(*(each.bound_rows.inputs(torch.arange(4)) for each in (first, second)))

    table.assign(message=table["message"].mask(table.index == 7, table["message"].str.upper())).to_csv(
        edited := tmp_path / "edited.csv", index=False
    )
    with pytest.raises(InputError, match="the data has changed"):
        resume(unstarted.path, overrides={"data.source": str(edited)})
    study = resume(unstarted.path)
    assert (study.certificate["priors"], study.certificate["holdout"]["m"]) == (2 * 2, 40)
    assert pbtune.verify(study.bundle).risks_measured
    with pytest.raises(VerificationError, match="its hash differs"):
        pbtune.verify(study.bundle, data=edited)


def load(table, text=("message",)):
    return load_table(table, DataSettings(target="topic", text=text), regression=False)


def warned(table, **options):
    return [each.id for each in examine(load(table, **options), DataSettings()).warnings]


def test_free_text_is_recognised_and_identifiers_are_not():
    table = tickets()[["message", "topic"]]
    [warning] = examine(load(table, ()), DataSettings()).warnings
    assert "`text: ['message']`" in warning.text
    chinese = table.assign(message=[f"我的银行卡还没有到{chr(0x4E00 + row)}" for row in range(300)])
    assert warned(chinese, text=()) == [WarningId.FREE_TEXT]
    assert warned(table.assign(message=[f"user {row}" for row in range(300)]), text=()) == [WarningId.IDENTIFIER_COLUMN]
    answers = np.random.default_rng(0).choice(["I do not agree", "I agree with it", "I am not sure"], 300)
    assert warned(table.assign(message=answers), text=()) == []


def test_full_names_that_rows_share_are_still_taken_for_people():
    people, random = np.arange(300).repeat(4), np.random.default_rng(0)
    names = [f"Dr Anna Lee{person}" for person in people]
    table = pd.DataFrame(
        {"name": names, "age": random.normal(size=1200), "topic": random.integers(2, size=300)[people]}
    )
    assert "data.group: 'name'" in examine(load(table, ()), DataSettings()).objection


def test_a_word_that_goes_with_the_target_names_no_unit():
    assert examine(load(tickets()[["message", "subject", "topic"]]), DataSettings()).objection is None


def test_init_says_what_to_write(tmp_path):
    for name, columns, line in (("alone", [], '\n  text: ["message"]'), ("beside", ["age"], '\n  # text: ["message"]')):
        tickets()[["message", *columns, "topic"]].to_csv(tmp_path / f"{name}.csv", index=False)
        invoke("init", tmp_path / f"{name}.csv", "--out", tmp_path / f"{name}.yaml")
        assert line in (tmp_path / f"{name}.yaml").read_text()


def test_copied_texts_narrow_the_statement_and_common_short_ones_do_not():
    table = tickets(600)[["message", "topic"]]
    assert warned(table) == []
    copies = table[:60].assign(message=table["message"][:60].str.title())
    assert "repeat the known rows" in examine(load(pd.concat([table, copies])), DataSettings()).population
    short = table["message"].str.split().map(lambda words: " ".join(sorted(words, key=len)[-2:]))
    findings = examine(load(table.assign(message=short)), DataSettings())
    assert (findings.population, findings.warnings) == (None, [])
    assert warned(table.assign(message="about a " + table["topic"])) == [WarningId.TARGET_COPY]


def test_a_text_is_the_same_in_every_format(tmp_path):
    texts = ['Line one\r\nline two, "quoted"', " café ", "7.0", "None", "", "=1+1; x"]
    table = pd.DataFrame({"message": texts * 2, "topic": ["a", "b"] * 6})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    sets = [load(each) for each in (table, tmp_path / "t.csv", tmp_path / "t.parquet", pd.read_csv(tmp_path / "t.csv"))]
    assert len({each.fingerprint() for each in sets}) == 1
    assert list(sets[0].raw_rows(slice(6))[:, 0]) == ['Line one\nline two, "quoted"', "café", "7", "", "", "=1+1; x"]
    assert load(table.assign(message=table["message"].str.lower())).fingerprint() != sets[0].fingerprint()


@pytest.mark.slow
def test_only_a_study_with_an_encoder_imports_transformers(tmp_path):
    program = (
        "import sys; from tests.support import blobs, run, tiny; run(tiny(), sys.argv[1], blobs()); "
        "assert not {'transformers', 'tokenizers', 'huggingface_hub', 'timm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, cwd=ROOT)


@pytest.mark.slow
def test_the_default_encoder_finds_paraphrases():
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(cached := hub.try_to_load_from_cache(DEFAULT_TEXT_ENCODER[3:], "model.safetensors"), str):
        pytest.skip(f"{DEFAULT_TEXT_ENCODER} is not in the Hugging Face cache")
    encoder = loaded(Path(cached).parent)
    texts = ["My card has not arrived", "I am still waiting for my card", "What is the exchange rate?"]
    vectors = encoder.features(np.array(texts, object)[:, None])[:, 0]
    assert (encoder.tokenizer.reading.pooling, np.linalg.norm(vectors[0])) == (("mean",), pytest.approx(1, abs=1e-5))
    assert vectors[0] @ vectors[1] > 0.6 > 0.2 > vectors[0] @ vectors[2]


def test_text_is_served_by_mlflow_and_not_exported_to_onnx(study, tmp_path):
    import mlflow.pyfunc

    texts, served = {"message": tickets(20, seed=1)["message"].tolist()}, mlflow.pyfunc.load_model(str(study.bundle))
    assert served.predict(texts).tolist() == study.load().predict(pd.DataFrame(texts)).tolist()
    assert "transformers==" in (study.bundle / "requirements.txt").read_text()
    with pytest.raises(InputError, match="ONNX has no tokenizer"):
        study.save_onnx(tmp_path / "net.onnx")
