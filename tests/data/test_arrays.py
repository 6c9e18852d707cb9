import numpy as np
import pytest
import torch

from pbtune.data.arrays import load_npz, read_array_inputs
from pbtune.data.conform import conform_inputs
from pbtune.data.dataset import Column, Schema
from pbtune.data.settings import DataSettings
from pbtune.data.torch_datasets.torch_dataset import load_torch_dataset
from pbtune.errors import InputError

X, Y = np.arange(12.0).reshape(4, 3), np.array([10, 2, 10, 2])
DIGITS = Schema(kind="images", shape=(1, 8, 8), classes=("0", "1"), white=16)


@pytest.fixture
def load(tmp_path):
    def load(regression=False, standardize=True, test=None, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        settings = DataSettings(standardize=standardize, test=test)
        return load_npz(tmp_path / "data.npz", settings, regression=regression)

    return load


@pytest.fixture
def build(tmp_path):
    def build(expression, regression=False):
        imports = "import torch\nfrom PIL import Image\nfrom torch.utils.data import *\n"
        noisy = "class Noisy(TensorDataset):\n    __getitem__ = lambda self, i: (torch.rand(1).round(), i % 2)\n"
        rows = "x, y = torch.arange(24.).reshape(8, 3), torch.arange(8) % 2\n"
        (tmp_path / "source.py").write_text(f"{imports}{noisy}{rows}def make(): return {expression}\n")
        return load_torch_dataset("source.py:make", tmp_path, DataSettings(), tmp_path / "s", regression=regression)

    return build


@pytest.mark.parametrize("names", [("x", "y"), ("X", "y"), ("x_train", "y_train"), ("train_images", "train_labels")])
def test_the_usual_names(load, tmp_path, names):
    data = load(**dict(zip(names, (X, Y[:, None]), strict=True)))
    assert data.schema == Schema(kind="array", shape=(3,), classes=("2", "10"))
    assert (data.inputs.dtype, data.targets.tolist()) == (np.float32, [1, 0, 1, 0])
    np.testing.assert_array_equal(read_array_inputs(tmp_path / "data.npz", data.schema), data.inputs)


def test_test_rows_come_last(load, tmp_path):
    data = load(x_train=X, y_train=list("abab"), x_test=X[:1], y_test=["b"])
    assert (data.given_test_rows, data.targets.tolist()) == (1, [0, 1, 0, 1, 1])
    np.savez(tmp_path / "test.npz", x=X[:2], y=[2.0, 2.0])
    assert load(x=X, y=Y, test=str(tmp_path / "test.npz")).targets.tolist() == [1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(("shape", "read"), [((5, 6), (1, 5, 6)), ((5, 6, 3), (3, 5, 6)), ((3, 5, 4), (3, 5, 4))])
def test_bytes_are_images(load, shape, read):
    images = np.random.default_rng(0).integers(0, 256, (4, *shape), dtype=np.uint8)
    data = load(x=images, y=Y)
    assert (data.schema.kind, data.inputs.shape[1:]) == ("images", read)
    np.testing.assert_array_equal(conform_inputs(images, data.schema), data.inputs)
    if shape[-1] == 3:
        np.testing.assert_array_equal(data.inputs[:, 1], images[..., 1])


def test_integers_are_tokens_only_without_standardizing(load):
    assert load(x=X.astype(np.int16), y=Y, standardize=False).inputs.dtype == np.int64
    assert "data.standardize" in " ".join(load(x=X.astype(int), y=Y).notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": X, "b": Y}, "must hold the arrays x and y"),
        ({"x": X, "y": Y[:3]}, "one entry for each row"),
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, "row 2 holds nan"),
        ({"x": X * 1e300, "y": Y}, "row 0 .* no finite float32"),
        ({"x": X, "y": [1, np.inf, 2, 3], "regression": True}, "row 1: the target"),
        ({"x": X, "y": np.eye(4)}, "argmax"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 1}, "row 0: the label '11'"),
    ],
)
def test_faulty_arrays(load, arguments, message):
    with pytest.raises(InputError, match=message):
        load(**arguments)


def test_a_damaged_file(tmp_path):
    (tmp_path / "data.npz").write_text("x,y")
    with pytest.raises(InputError, match="cannot be read"):
        read_array_inputs(tmp_path / "data.npz", DIGITS)


@pytest.mark.parametrize("shape", [(1, 64), (64,), (8, 8), (1, 8, 8), (1, 8, 8, 1), (1, 1, 8, 8)])
def test_digits_in_any_layout(shape):
    pixels = torch.arange(64.0, requires_grad=True) % 17
    rows = conform_inputs(pixels.reshape(shape), DIGITS)
    np.testing.assert_array_equal(rows, (np.arange(64, dtype=np.uint8) % 17).reshape(1, 1, 8, 8), strict=True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((2, 64), 0.5), "0 to 16"),
        (np.full((2, 64), 257), "0 to 16"),
        (X, "shape"),
        ([[1], [1, 2]], "array"),
    ],
)
def test_inputs_that_do_not_fit(array, message):
    with pytest.raises(InputError, match=message):
        conform_inputs(array, DIGITS)


def test_an_array_stands_for_a_table_of_numbers_only():
    def table(kind):
        return Schema(kind="table", shape=(2,), classes=None, columns=(Column("a", "number"), Column("b", kind)))

    np.testing.assert_array_equal(conform_inputs([[1, np.nan]], table("number")), [[1, np.nan]])
    with pytest.raises(InputError, match="'b' are categories"):
        conform_inputs([[1, 2]], table("category"))


def test_a_torch_dataset_is_cached(build):
    data = build("TensorDataset(x, y)")
    assert isinstance(data.inputs, np.memmap)
    np.testing.assert_array_equal(data.inputs, np.arange(24, dtype=np.float32).reshape(8, 3), strict=True)
    assert data.schema.classes == ("0", "1")
    assert build("TensorDataset(x.long(), y)").schema.kind == "tokens"
    assert build("TensorDataset(x, x[:, :1])", regression=True).targets[1] == 3


def test_a_random_split_is_the_same_each_time(build):
    first, second = (build("random_split(TensorDataset(x, y), [6, 2])") for _ in range(2))
    assert (first.given_test_rows, first.fingerprint()) == (2, second.fingerprint())


def test_pil_images_with_text_labels(build):
    data = build("[(Image.new('L', (5, 4), 7), name) for name in 'bab']")
    assert (data.schema.shape, data.schema.classes, data.inputs.max()) == ((1, 4, 5), ("a", "b"), 7)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Noisy(x)", "differs when it is read twice"),
        ("TensorDataset(x)", "pair"),
        ("DataLoader(TensorDataset(x, y))", "gave a DataLoader"),
        ("x, y", "TensorDataset"),
        ("1 / 0", "raised ZeroDivisionError"),
        ("__import__('sys').exit(0)", "source.py:make raised SystemExit"),
        ("None\n__import__('sys').exit(0)", "importing source.py raised SystemExit"),
        ("[(torch.zeros(n), n) for n in (1, 2, 3)]", "item 1 .* shape"),
        ("TensorDataset(1 / (x - 4), y)", "row 1 holds inf"),
    ],
)
def test_faulty_torch_datasets(build, expression, message):
    with pytest.raises(InputError, match=message):
        build(expression)
