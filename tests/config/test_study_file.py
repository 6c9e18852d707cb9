import itertools
import json

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pbtune
from pbtune.config.dimensions import SEARCH_KEYS
from pbtune.config.document import overridden, parse_yaml, read_document, to_yaml
from pbtune.config.keys import keys_of
from pbtune.config.schema import json_schema, reference_tables
from pbtune.config.spec import SECTIONS, read_spec
from pbtune.study.plan import StudyFile
from pbtune.training.hyperparameters import PriorSettings
from tests.support import ROOT

BASE = {"name": "s", "data": {"source": "digits"}}
SHIPPED = sorted((ROOT / "studies").glob("*.yaml"))


def spec_with(overrides):
    return read_spec(overridden(BASE, overrides))


def test_k_is_the_sum_of_epochs_over_every_combination():
    prior = {
        "split": [0, 0.5, 0.7],
        "epochs": [0, 2, 5],
        "variance": {"min": 1e-6, "max": 1e-3, "log": True, "points": 3},
        "lr": {"min": 1e-3, "max": 1e-2},
        "model_args": {"width": {"values": [16, 32]}, "stages": [1, 2]},
        "noise_on": {"values": [[], ["head"]]},
    }
    spec = spec_with({"prior": prior, "posterior.lr": {"min": 1e-6, "max": 1e-3}})
    axes = {name: each.values for name, each in spec.prior.searched.items()}
    every = [spec.prior.at(dict(zip(axes, point, strict=True))) for point in itertools.product(*axes.values())]
    assert spec.num_priors == sum(len(each.stored_epochs) for each in every) == (3 + 2 * 8) * 3 * 64 * 2 * 2
    assert every[0].model_args == {"width": 16, "stages": [1, 2]}


@pytest.mark.parametrize("name", ["mnist", "fashion", "cifar10"])
def test_the_papers_grids_have_320_trials(name):
    spec = StudyFile.read(ROOT / "studies" / f"paper-{name}.yaml", {}).spec()
    assert (spec.budget, spec.num_priors) == (320, 4 + 36 * (100 if name == "cifar10" else 10))


def test_a_setting_off_the_grid_is_refused():
    spec = spec_with({"prior.lr": [0.1, 0.2]})
    for params in ({"prior.lr": 0.15}, {}, {"prior.lr": 0.1, "prior.epochs": 3}):
        with pytest.raises(pbtune.InputError, match="paid for nothing else|does not search"):
            spec.settings_at(params)


def test_a_priors_seed_does_not_depend_on_its_models_folder():
    here, there = (spec_with({"prior.model": f"{folder}/net.py:make"}).prior.at({}) for folder in "ab")
    assert here.seed_key == there.seed_key
    beside, far, other = (PriorSettings(backbone=f"hf/{folder}").seed_key for folder in ("bert", "/srv/bert", "gpt"))
    assert beside == far != other
    assert here.training_key != there.training_key


def test_only_priors_that_train_alike_share_a_key():
    def keys(overrides):
        spec = spec_with({"prior.variance": [1e-5, 1e-4], **overrides})
        return {spec.prior.at({"prior.variance": each}).training_key for each in (1e-5, 1e-4)}

    assert (len(keys({})), len(keys({"prior.train_noise": False})), len(keys({"prior.epochs": 0}))) == (2, 1, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prior: {varience: 1e-4}", ["prior.varience", "0.0001", "did you mean variance"]),
        ("serch: {}", ["serch", "did you mean search"]),
        ("seed: 1\nseed: 2", ["line 3", "duplicate key", "keep one"]),
        ("certificate: {delta: 1.5}", ["certificate.delta", "1.5", "below 1"]),
        ("certificate: {delta: {values: [0.1, 0.2]}}", ["certificate.delta", "only keys under prior and posterior"]),
        ("certificate: {bound: stochastic}", ["certificate.bound", "one of renyi"]),
        ("prior: {lr: {min: 0.1, max: 0.01}}", ["prior.lr", "range is empty"]),
        ("prior: {lr: []}", ["prior.lr", "between 1 and"]),
        ("prior: {split: 1}", ["prior.split", "below 1"]),
        ("prior: {split: 0.0001}", ["prior.split", "leaves none"]),
        ("prior: {epochs: true}", ["prior.epochs", "whole number"]),
        ("prior: {variance: .nan}", ["prior.variance"]),
        ("prior: {model: convent}", ["prior.model", "did you mean convnet"]),
        ("prior: {model: mlp, model_args: {widht: 3}}", ["prior.model", "widht", "width"]),
        ("prior: {noise_on: [nose]}", ["prior.noise_on", "names no parameter"]),
        ("prior: {features: fourier, shift: 1}", ["prior.shift", "computed once"]),
        ("posterior: {surrogate: cross-entropy}", ["posterior.surrogate", "gibbs"]),
        ("loss: squared", ["loss", "task: regression"]),
        ("task: regression\ncertificate: {bound: binomial}", ["certificate.bound", "0-1 loss"]),
        ("name: ../up", ["name", "folder"]),
        ("prior:\n\tlr: 1", ["line 3"]),
        ("a: " + "[" * 5000, ["nest at most"]),
        ("a: &a [*a]", ["nest at most"]),
        ("a: &a {b: {<<: [*a, *a]}}", ["nest at most"]),
        ("prior: {model: mlp, model_args: {depth: 10000000}}", ["prior.model", "depth", "limit of 1,000"]),
        ("prior: {model: tabular, model_args: {depth: 10000000000}}", ["prior.model", "depth", "limit of 1,000"]),
        ("prior: {model: convnet, model_args: {stages: [10000000]}}", ["prior.model", "stages", "limit of 1,000"]),
        ("prior: {features: fourier, feature_args: {count: 1000000000000}}", ["count", "limit of 1,000,000"]),
        ("#" * 300_000, ["at most 256 KiB"]),
        ("a: !!python/object/apply:os.getcwd []", ["line 2", "constructor"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_names_the_file_the_key_and_the_remedy(tmp_path, text, words):
    path = tmp_path / "bad.yaml"
    path.write_text(f"data: {{source: digits}}\n{text}\n")
    with pytest.raises(pbtune.InputError) as caught:
        pbtune.check(path)
    assert [word for word in [str(path), *words] if word not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("first", "form"),
    [("[1, 1]", "[%s]"), ("{k: 1}", "{<<: [%s]}"), ("{}", "{<<: [%s]}"), ("x" * 200_000, "[%s]")],
    ids=["lists", "merges", "empty merges", "a long text"],
)
def test_aliases_cannot_blow_up(first, form):
    lines = [f"a{n}: &a{n} " + form % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 15)]
    with pytest.raises(pbtune.InputError, match=r"line \d+: .* more than 1,000,000 characters, the limit"):
        parse_yaml("\n".join([f"a0: &a0 {first}", *lines]))


def test_ordinary_aliases_and_merges_are_written_out():
    text = "a: &a {k: 1, lr: &lr 0.5}\nb: {<<: *a, k: *lr}"
    assert parse_yaml(text) == {"a": {"k": 1, "lr": 0.5}, "b": {"k": 0.5, "lr": 0.5}}


def test_a_file_from_windows_reads_alike_if_it_is_utf8(tmp_path):
    path, text = tmp_path / "s.yaml", "name: é\r\nprior: {lr: 1e-4}\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    assert read_document(path) == {"name": "é", "prior": {"lr": 1e-4}}
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(pbtune.InputError, match="UTF-8"):
        read_document(path)


KEYS = [f"{section}.{name}" for section, fields in SECTIONS.items() for name in keys_of(fields)]
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 40), st.integers(), st.floats(0, 1), st.floats(), st.text(max_size=5)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*SEARCH_KEYS, "a.b"]), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(st.sampled_from([*KEYS, *SECTIONS, "name", "seed", "task", "prior.model_args.x", "prior.model_args"]), VALUES)
def test_any_value_gives_a_clear_error_or_a_study_that_survives_freezing(key, value):
    try:
        spec = spec_with({key: value})
    except pbtune.InputError:
        return
    assert read_spec(json.loads(json.dumps(spec.written()))).written() == spec.written()
    assert parse_yaml(to_yaml(spec.written())) == spec.written()


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sampled_from([*"[]{}:,-?&*!|>'\"#%\n\t ", "data", "a", "1", "<<", "!!set", "2020-13-45", "\0"]), max_size=14
    )
)
def test_any_text_gives_plain_data_or_a_clear_error(pieces):
    try:
        parsed = parse_yaml("".join(pieces))
    except pbtune.InputError:
        return
    assert json.loads(json.dumps(parsed)) == parsed


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_studies_pass_the_reader_and_the_schema(path):
    jsonschema.validate(read_document(path), json_schema())
    jsonschema.validate(StudyFile.read(path, {}).spec().written(), json_schema())


@pytest.mark.parametrize("wrong", [{"prior.lrr": 1}, {"prior.split": 1}, {"search.sampler": "best"}, {"data": {}}])
def test_the_schema_refuses_mistakes(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(overridden(BASE, wrong), json_schema())


def test_the_manual_lists_every_key_as_declared():
    assert (ROOT / "docs" / "study-file.md").read_text().endswith(reference_tables()), "run `make docs`"


def test_init_writes_the_shipped_quickstart():
    assert (ROOT / "pbtune/study/quickstart.yaml").read_text() == (ROOT / "studies/quickstart.yaml").read_text()
