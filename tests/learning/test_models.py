import subprocess
import sys

import pytest
import torch

from pbtune.models.registry import MODELS
from pbtune.training.augment import augment
from tests.support import ROOT


def test_the_papers_networks_have_its_shape():
    assert sum(each.numel() for each in MODELS["allconv"]((1, 28, 28), 10).parameters()) == 487_498
    resnet = MODELS["resnet20"]((3, 32, 32), 10)
    kernels = [layer for layer in resnet.modules() if getattr(layer, "kernel_size", None) == (3, 3)]
    assert (len(kernels), {layer.out_channels for layer in kernels}) == (19, {32, 64, 128})
    assert not any(layer.affine for layer in resnet.modules() if isinstance(layer, torch.nn.BatchNorm2d))


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 32, 32), (3, 65, 200), (1, 224, 224)])
def test_convnet_takes_any_image(shape):
    assert MODELS["convnet"](shape, 7)(torch.zeros(2, *shape)).shape == (2, 7)


def test_tabular_trains_the_function_that_its_layers_compute():
    torch.manual_seed(0)
    model = MODELS["tabular"]((2, 3), 2, width=8, dropout=0).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    rows = (4 * torch.randn(16, 2, 3, dtype=torch.float64)).requires_grad_()  # as behind a backbone that is trained
    layer_by_layer = torch.nn.Sequential(*model.body, model.head)
    found, expected = (
        (outputs, torch.autograd.grad(outputs.square().sum(), [rows, *model.parameters()]))
        for outputs in (model(rows), layer_by_layer(rows))
    )
    torch.testing.assert_close(found, expected)
    assert torch.autograd.gradcheck(model, rows)
    torch.testing.assert_close(model.body[2:](model.body[:2](rows)), model.body(rows))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("share", "kept"), [(0, 1), (0.2, 1.25), (1, 0)])
def test_tabular_drops_its_share_of_units_in_training_only(share, kept, dtype):
    torch.manual_seed(0)
    dropout, ones = MODELS["tabular"]((3,), 2, dropout=share).body[-1], torch.ones(500, 200, dtype=dtype)
    dropped = dropout(ones)
    assert dropped.dtype == dtype
    assert set(dropped.unique().tolist()) <= {0, kept}
    assert float((dropped == 0).float().mean()) == pytest.approx(share, abs=0.005)
    assert torch.equal(dropout.eval()(ones), ones)


def test_augmentation_moves_each_image_on_its_own():
    images = torch.zeros(400, 1, 9, 9, dtype=torch.uint8)
    images[:, 0, 4, 2] = 1
    torch.manual_seed(0)
    _, _, rows, columns = augment(images, shift=1, flip=True).nonzero(as_tuple=True)
    assert (len(rows), set(rows.tolist()), set(columns.tolist())) == (400, {3, 4, 5}, {1, 2, 3, 5, 6, 7})


def test_the_device_tests_and_the_step_benchmark_need_only_torch_numpy_and_scipy():
    absent = "ray optuna mlflow pandas pydantic ruamel safetensors filelock typer rich PIL sklearn psutil pytest"
    program = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    program += "import tests.learning.test_device, benchmarks.steps, pbtune.data.sources"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
