"""A network reads new rows as it read its bound rows, or refuses them."""

import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune import InputError
from pbtune.common.telemetry import onnx_runtime
from pbtune.export.onnx_export import export_onnx
from tests.support import run, run_as_released, tiny

PLANS = ["basic", "Straße", "iPhone"]


def table(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "plan": random.choice(PLANS, rows),
            "trial": random.random(rows) < 0.4,
            "member": random.integers(2, size=rows),
            "size": random.choice(["mb", "MB"], rows),
            "street": [f"Street {each}" for each in random.integers(10_000, size=rows)],
        }
    )
    score = frame["plan"].map(PLANS.index) + frame["trial"] + frame["member"] + (frame["size"] == "MB")
    return frame.assign(y=(score > 2).astype(int))


def settings(folder, **overrides):
    training = table(800, 0)
    for row, plan in enumerate(["BASIC", "Basic", "IPHONE", "iphone", "straße"] * 2):
        training.loc[row, "plan"] = plan  # rare among prior rows and bound rows alike
    training.to_csv(folder / "table.csv", index=False)
    data = {"source": str(folder / "table.csv"), "target": "y"}
    return tiny(data=data, prior__model="linear", prior__lr=0.1, posterior__epochs=0, **overrides)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spellings")
    return run(settings(folder), folder / "runs")


NEW = table(300, 1)
RESPELT = {
    "digits": NEW.assign(trial=NEW["trial"].astype(int)),
    "floats": NEW.assign(trial=NEW["trial"].astype(float)),
    "words": NEW.assign(member=NEW["member"].astype(bool)),
    "upper": NEW.assign(plan=NEW["plan"].str.upper()),
    "lower": NEW.assign(plan=NEW["plan"].str.lower()),
    "swapped": NEW.assign(plan=NEW["plan"].str.swapcase()),
}


@pytest.mark.parametrize("name", RESPELT)
def test_other_spellings_are_read_rightly_in_a_batch_and_alone(study, tmp_path, name):
    network = pbtune.load(study.path)
    expected = network.predict_proba(NEW)
    RESPELT[name].to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_array_equal(network.predict_proba(tmp_path / "new.csv"), expected)
    np.testing.assert_array_equal(network.predict_proba(RESPELT[name][:1]), expected[:1])


def test_spellings_that_training_told_apart_stay_apart(study):
    network = pbtune.load(study.path)
    assert (network.predict(NEW.assign(size="mb")) != network.predict(NEW.assign(size="MB"))).any()
    with pytest.raises(InputError, match="'size'"):
        network.predict(NEW.assign(size="Mb"))


def test_the_bound_rows_are_read_as_new_rows_are_and_as_the_onnx_file_reads_them(study, tmp_path):
    assert pbtune.verify(study.path).risks_measured
    assert export_onnx(study.path, tmp_path / "m.onnx").bound is not None
    session = onnx_runtime().InferenceSession(str(tmp_path / "m.onnx"))
    network = pbtune.load(study.path)
    training = pd.read_csv(study.path.parents[1] / "table.csv")
    for frame in (*RESPELT.values(), training, NEW[:3].assign(size="Mb")):
        feed = {name: frame[[name]].astype(str).to_numpy(object) for name in ("plan", "trial", "size", "street")}
        probabilities = session.run(None, feed | {"member": frame[["member"]].to_numpy("float32")})[1]
        np.testing.assert_allclose(probabilities, network.predict_proba(frame), atol=1e-5)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (NEW.assign(trial=np.where(NEW["trial"], "yes", "no")), "'trial'.*true or false"),
        (NEW.assign(plan=NEW["plan"].map(PLANS.index)), "'plan'.*texts"),
        (NEW.replace({"plan": {"basic": "starter"}}), "'plan'.*texts"),
    ],
)
def test_a_column_that_is_spelt_another_way_is_refused(study, tmp_path, changed, message):
    with pytest.raises(InputError, match=message):
        pbtune.load(study.path).predict(changed)
    with pytest.raises(InputError, match=message):
        pbtune.certify(changed, model=study.path, out=tmp_path / "final")
    changed.to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match=f"data.test.*{message}"):
        run(settings(tmp_path, data__test=str(tmp_path / "test.csv")), tmp_path / "runs")


def test_honest_rows_with_new_categories_are_predicted(study):
    network, few = pbtune.load(study.path), NEW.copy()
    few.loc[:20, "plan"] = "new plan"
    assert len(network.predict(few)) == 300
    assert len(network.predict(few[:1])) == 1
    assert len(network.predict(NEW.assign(street="Another Street"))) == 300


def test_certify_and_its_folder_read_other_spellings(study, tmp_path):
    pbtune.certify(RESPELT["upper"], model=study.path, out=tmp_path / "final")
    final = pbtune.load(tmp_path / "final")
    np.testing.assert_array_equal(final.predict(RESPELT["digits"]), pbtune.load(study.path).predict(NEW))
    assert final.bound < 0.1


def test_a_network_of_an_earlier_preprocessing_refuses_what_it_would_misread(tmp_path):
    network = pbtune.load(run_as_released(settings(tmp_path, versions__preprocessing=2), tmp_path / "runs").path)
    assert len(network.predict(NEW)) == 300
    for changed in (RESPELT["digits"], RESPELT["digits"][:1], NEW.assign(trial="yes")):
        with pytest.raises(InputError, match="'trial'.*true or false"):
            network.predict(changed)
