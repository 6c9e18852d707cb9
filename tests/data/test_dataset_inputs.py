"""A torch Dataset's transform is never skipped, and its names of classes are kept."""

import base64

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

import pbtune
from pbtune.data.settings import DataSettings
from pbtune.data.sources import read_inputs
from pbtune.errors import InputError
from tests.support import invoke, load_dataset, pictures, run, run_as_released, tiny, write_study

SOURCE = """
from pathlib import Path
from torchvision import datasets, transforms

def cropped(name="old"):
    return datasets.ImageFolder(Path(__file__).with_name(name), transform=transforms.CenterCrop(8))

def fresh():
    return cropped("new")

def scaled():
    steps = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    return datasets.ImageFolder(Path(__file__).with_name("old"), transform=transforms.Compose(steps))
"""
NAMED = """
from types import SimpleNamespace
import torch
from torch.utils.data import *

def named(labels, **declared):
    dataset = TensorDataset(torch.arange(len(labels)).float(), torch.tensor(labels))
    vars(dataset).update(declared)
    return dataset

class Hub(list):
    features = {"x": None, "label": SimpleNamespace(names=["sick", "healthy"])}

two = named([0, 1, 1], classes=["sick", "healthy"])
three = named([0, 1, 2], classes=["c", "b", "a"], targets=[0, 1, 2])
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("datasets")
    for name, seed in (("old", 0), ("new", 1)):
        for row, (image, label) in enumerate(zip(*pictures(60, seed=seed), strict=True)):
            (folder := home / name / ("plain", "striped")[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0]).save(folder / f"{row}.png")
    (home / "source.py").write_text(SOURCE)
    return home


@pytest.fixture(scope="module")
def study(home):
    return run(write_study(home / "s.yaml", tiny(data__source="source.py:cropped")), home / "runs")


def test_what_skipped_the_transform_is_refused(study, home, tmp_path):
    import mlflow.pyfunc

    file = next(home.glob("new/*/*.png"))
    given = pbtune.certify(f"{home}/source.py:fresh", model=study.path, allow_code=True, out=tmp_path / "given")
    with Image.open(file) as image:
        raw = [home / "new", file, image, image.convert("RGB"), np.asarray(image.convert("RGB"))]
        raw += [datasets.ImageFolder(home / "new", each) for each in (None, transforms.Resize(8))]
        sent = np.array([f"data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()}"])
        tries = [(pbtune.load(folder), raw) for folder in (study.bundle, given.path)]
        for network, forms in [*tries, (mlflow.pyfunc.load_model(str(study.bundle)), [raw[4], sent])]:
            for inputs in forms:
                with pytest.raises(InputError, match=r"Dataset's own transform \(CenterCrop\)"):
                    network.predict(inputs)
    for data in (home / "new", raw[-1]):
        with pytest.raises(InputError, match="Dataset's own transform"):
            pbtune.certify(data, model=study.path, out=tmp_path / "refused")


def test_what_passed_through_the_transform_is_predicted_and_certified(study, home, tmp_path):
    fresh, network = datasets.ImageFolder(home / "new", transforms.CenterCrop(8)), pbtune.load(study.bundle)
    predicted, images, factory = list(network.predict(fresh)), [image for image, _ in fresh], f"{home}/source.py:fresh"
    assert predicted == list(network.predict(images))
    assert predicted == list(network.predict(torch.stack([transforms.PILToTensor()(each) for each in images])))
    with pytest.raises(InputError, match="--allow-code"):
        invoke("predict", study.bundle, factory, "--out", tmp_path / "out.csv")
    invoke("predict", study.bundle, factory, "--allow-code", "--out", tmp_path / "out.csv")
    assert predicted == list(pd.read_csv(tmp_path / "out.csv")["prediction"])
    given = pbtune.certify(fresh, model=study.path, allow_code=True, out=tmp_path / "given")
    error = np.mean(np.array(fresh.classes)[fresh.targets] != predicted)
    assert given.certificate["given"]["empirical_risk"] == pytest.approx(error)
    assert pbtune.verify(given.path, data=factory, allow_code=True).risks_measured


def test_reader_1_refuses_files_that_lack_the_transform_too(home):
    document = tiny(name="old", data__source="source.py:cropped", versions__reader=1)
    study = run_as_released(write_study(home / "old.yaml", document), home / "old-runs")
    with pytest.raises(InputError, match="own transform"):
        pbtune.load(study.bundle).predict(home / "new")


def test_floats_need_the_whole_transform(home, tmp_path):
    settings = DataSettings(source="source.py:scaled")
    data = load_dataset(settings, home, tmp_path, regression=False)
    steps = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    whole, part = (datasets.ImageFolder(home / "old", transforms.Compose(each)) for each in (steps, steps[:1]))
    np.testing.assert_array_equal(read_inputs(whole, data.schema, settings)[0], data.inputs)
    for inputs in (part, home / "old", np.zeros((2, 3, 12, 12), np.uint8), Image.new("RGB", (12, 12))):
        with pytest.raises(InputError, match=r"transform \(ToTensor, Normalize\)"):
            read_inputs(inputs, data.schema, settings)


@pytest.fixture
def build(tmp_path):
    def build(expression, reader=2):
        (tmp_path / "source.py").write_text(f"{NAMED}\ndef make(): return {expression}\n")
        return load_dataset(DataSettings(source="source.py:make", reader=reader), tmp_path, tmp_path, regression=False)

    return build


@pytest.mark.parametrize(
    ("expression", "labels"),
    [
        ("Subset(Subset(two, [2, 1, 0]), [0, 2])", "healthy sick"),
        ("two + Subset(two, [0])", "sick healthy healthy sick"),
        ("named([7, 3], class_to_idx={'a': 7, 'b': 3})", "a b"),
        ("Hub({'label': n % 2, 'x': [0.5, n]} for n in range(3))", "sick healthy sick"),
        ("Subset(three, [2, 0])", "a c"),
        ("named([0, 1], classes=['a', 'b', 'c'], targets=[0, 1])", "0 1"),
        ("named([0, 1], classes=['a', 'b'], targets=[1, 0])", "0 1"),
        ("named([0, 1], classes=['a', 'b'], target_transform=abs)", "0 1"),
        ("two + named([0])", "0 1 1 0"),
    ],
)
def test_names_of_classes_are_kept_where_they_surely_apply(build, expression, labels):
    data, numbered = build(expression), build(expression, reader=1)
    assert [data.schema.classes[each] for each in data.targets] == labels.split()
    assert data.targets.tolist() == numbered.targets.tolist()


def test_reader_1_keeps_its_numbers(build):
    assert build("Subset(two, [0, 1])", reader=1).schema.classes == ("0", "1")


@pytest.mark.parametrize("joint", ["+", ","])
def test_parts_that_number_their_classes_differently_are_refused(build, joint):
    with pytest.raises(InputError, match="label 0 is 'sick' in one Dataset and 'healthy' in another"):
        build(f"two {joint} named([0], classes=['healthy'])")


def test_the_default_positive_class_is_the_label_1_in_a_study_and_in_certify(tmp_path):
    (tmp_path / "source.py").write_text(
        f"{NAMED}\ndef make(): return Subset(named([0, 1] * 20, classes=two.classes), range(40))"
    )
    document = tiny(data__source="source.py:make", claims=["recall"])
    study = run(write_study(tmp_path / "s.yaml", document), tmp_path / "runs")
    fresh = np.array([[0.5], [1.5]]), ["sick", "healthy"]
    given = pbtune.certify(fresh, model=study.path, claims=["recall"], rows_are_new=True, out=tmp_path / "given")
    assert study.certificate["positive"] == given.certificate["positive"] == "healthy"
