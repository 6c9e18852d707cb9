import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from pbtune.data import limits
from pbtune.data.dataset import Schema
from pbtune.data.images.image_sets import load_images, read_image_inputs
from pbtune.data.settings import DataSettings
from pbtune.data.sources import read_inputs
from pbtune.errors import InputError

NOISE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def put(root):
    def put(*names, image=None, **options):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (image or Image.fromarray(NOISE)).save(root / name, **options)

    return put


@pytest.fixture
def load(root, tmp_path):
    return lambda **settings: load_images(root, DataSettings(**settings), tmp_path / "scratch")


def test_class_folders_become_a_mapped_array(put, load, root, tmp_path):
    put("dog/2.png", "dog/more/1.BMP", "cat/1.png", "loose.png", ".ipynb_checkpoints/1.png")
    (root / "cat" / ".DS_Store").write_text("x")
    (root / "cat" / "._1.png").write_text("x")
    (root / "cat" / "loop").symlink_to(root)
    (root / "fish").mkdir()
    data = load()
    assert isinstance(data.inputs, np.memmap)
    assert {file.name for file in (tmp_path / "scratch").iterdir()} == {"decoded.npy", "decoded.json"}
    assert (data.schema.classes, data.targets.tolist()) == (("cat", "dog"), [0, 1, 1])
    np.testing.assert_array_equal(data.inputs, np.stack([NOISE.transpose(2, 0, 1)] * 3), strict=True)
    assert all(name in " ".join(data.notes) for name in ("cat/.DS_Store", "loose.png", "fish"))


def test_test_images_come_last_and_leave_the_schema_alone(put, load, root):
    put("train/a/1.png", "train/b/1.png", image=Image.new("L", (5, 4)))
    put("test/b/1.png", "val/a/1.png", "val/a/2.png")
    data = load()
    assert (data.schema.shape, data.given_test_rows, data.targets.tolist()) == ((1, 4, 5), 1, [0, 1, 1])
    assert load(test=str(root / "val")).targets.tolist() == [0, 1, 0, 0]
    put("test/c/1.png")
    with pytest.raises(InputError, match="'c' is not among the training labels"):
        load()


def test_a_class_may_be_called_train(put, load):
    put("train/1.png", "car/1.png")
    assert load().schema.classes == ("car", "train")


def test_a_late_image_can_change_the_shape(put, load, monkeypatch):
    monkeypatch.setattr("pbtune.data.images.decoding._SAMPLED_IMAGES", 1)
    put("a/1.png", "a/2.png", image=Image.new("L", (8, 6)))
    put("b/1.png")
    assert load().inputs.shape == (3, 3, 6, 8)
    put("b/2.jpg", image=Image.new("RGB", (700, 600)))
    assert load().inputs.shape == (4, 3, 64, 64)
    assert load(image_size=10).inputs.shape == (4, 3, 10, 10)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("deep.png", Image.fromarray(np.full((6, 8), 100 * 257, np.uint16)), [100, 100, 100]),
        ("float.tif", Image.new("F", (8, 6), 0.2), [51, 51, 51]),
        ("palette.gif", Image.new("RGB", (8, 6), (255, 0, 0)).convert("P"), [255, 0, 0]),
        ("clear.png", Image.new("RGBA", (8, 6), (9, 9, 9, 0)), [255, 255, 255]),
        ("print.tif", Image.new("CMYK", (8, 6), (255, 0, 0, 0)), [0, 255, 255]),
        ("bits.png", Image.new("1", (8, 6), 1), [255, 255, 255]),
    ],
)
def test_every_mode_keeps_its_colour(put, load, name, image, colour):
    put("a/1.png")
    put(f"b/{name}", image=image)
    assert load().inputs[1, :, 0, 0].tolist() == colour


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp"])
def test_exif_rotation_is_applied(put, load, suffix):
    upright = Image.linear_gradient("L").resize((32, 16)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    put("a/1.png", image=upright)
    put(f"b/1.{suffix}", image=upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    data = load()
    assert data.schema.shape == (3, 16, 32)
    np.testing.assert_allclose(data.inputs[1].astype(int), data.inputs[0], atol=8)


@pytest.mark.parametrize("kept", [0, 70])
def test_a_damaged_image_is_named(put, load, root, tmp_path, kept):
    put("a/1.png", "b/1.png")
    (root / "b/2.png").write_bytes((root / "b/1.png").read_bytes()[:kept])
    with pytest.raises(InputError, match="2.png is damaged"):
        load()
    assert not list(tmp_path.glob("scratch/*"))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((), "cannot be read as a folder"),
        (("1.png",), "one sub-folder for each class"),
        (("train/1.png", "test/1.png"), "one sub-folder for each class"),
        (("a/1.png",), "only the label"),
    ],
)
def test_a_folder_without_classes_is_refused(put, load, names, message):
    put(*names)
    with pytest.raises(InputError, match=message):
        load()


def test_an_image_past_the_limit_is_refused(put, load, monkeypatch):
    put("a/1.png", "b/1.png")
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 40)
    with pytest.raises(InputError, match="1.png has more than 40 pixels"):
        load()


def test_prediction_reads_the_training_rows(put, load, root):
    put("b/1.jpg", image=Image.fromarray(NOISE).resize((900, 700)))
    put("a/1.png")
    data = load()
    rows, names = read_image_inputs(root, data.schema, DataSettings())
    assert names == ["a/1.png", "b/1.jpg"]
    np.testing.assert_array_equal(rows, data.inputs)


def test_prediction_scales_to_the_white_of_the_schema(put, root):
    put("1.png", image=Image.new("RGB", (30, 20), "white"))
    rows, names = read_image_inputs(
        root / "1.png", Schema(kind="images", shape=(1, 8, 8), classes=None, white=16), DataSettings()
    )
    assert (rows.shape, names, set(rows.flat)) == ((1, 1, 8, 8), ["1.png"], {16})


def put_deep(put, low, high, kind):
    pictures = np.random.default_rng(0).uniform(low, high, (6, 8, 8)).astype(kind)
    for number, picture in enumerate(pictures):
        put(f"{'ab'[number // 3]}/{number}.tif", image=Image.fromarray(picture))
    return pictures


@pytest.mark.parametrize(
    ("low", "high", "kind", "suggested"),
    [
        (0, 120, "uint16", [0, 127]),
        (0, 4095, "uint16", [0, 4095]),
        (30000, 30200, "uint16", [29952, 30207]),
        (-1000, 3000, "int32", [-1024, 3071]),
        (300, 4000, "float32", [0, 4096]),
        (0, 0.001, "float32", [0, 0.00146484375]),
    ],
)
def test_deep_pixels_that_would_be_lost_need_a_range(put, load, low, high, kind, suggested):
    pictures = put_deep(put, low, high, kind)
    with pytest.raises(InputError, match=re.escape(f"pixel_range: {suggested}")):
        load()
    data = load(pixel_range=suggested)
    np.testing.assert_allclose(data.inputs[:, 0], np.interp(pictures, suggested, [0, 255]), atol=0.51)
    assert data.warnings == []


@pytest.mark.parametrize(("high", "kind"), [(65535, "uint16"), (1, "float32")])
def test_deep_pixels_that_fill_the_usual_range_need_none(put, load, high, kind):
    pictures = put_deep(put, 0, high, kind)
    np.testing.assert_allclose(load().inputs[:, 0], pictures * (255 / high), atol=0.51)


def test_14_bits_keep_enough_levels_to_be_read_with_a_warning(put, load):
    put_deep(put, 0, 16000, "uint16")
    assert "under a quarter" in load().warnings[0].text


def test_one_bright_pixel_does_not_hide_that_the_rest_is_lost(put, load):
    put_deep(put, 0, 120, "uint16")
    put("a/hot.png", image=Image.fromarray(np.full((8, 8), 65535, np.uint16)))
    with pytest.raises(InputError, match="6 of them keep fewer than 32"):
        load()


def test_what_a_declared_range_clips_is_warned_of_also_from_the_cache(put, load):
    put_deep(put, 0, 4095, "uint16")
    for _ in range(2):
        assert "6 of them are clipped" in load(pixel_range=[0, 2000]).warnings[0].text
    with pytest.raises(InputError, match="a lower and a higher number"):
        load(pixel_range=[5, 5])


def test_reader_1_keeps_its_deep_pixels_and_warns(put, load):
    pictures = put_deep(put, 0, 300, "float32")
    data = load(reader=1)
    np.testing.assert_array_equal(data.inputs[:, 0], np.rint(pictures.clip(0, 255)))
    assert "data.pixel_range" in data.warnings[0].text


@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (6, 4), (4, 2)])
def test_16_bit_colour_keeps_its_low_bytes(put, load, root, colour_type, channels):
    values = np.random.default_rng(0).integers(0, 511, (6, 8, channels)).astype(">u2")
    values[..., 3 if channels > 2 else 1 :] = 65535
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in values))
    chunks = (b"IHDR" + struct.pack(">II5B", 8, 6, 16, colour_type, 0, 0, 0), b"IDAT" + lines, b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    put("a/1.png", "b/1.png")
    (root / "b/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    with pytest.raises(InputError, match=re.escape("[0, 511]")):
        load()
    expected = values[..., [0, 1, 2] if channels > 2 else [0, 0, 0]].transpose(2, 0, 1) / 2
    np.testing.assert_allclose(load(pixel_range=[0, 510]).inputs[1], expected, atol=0.51)


def test_an_image_has_the_certified_pixels_alone_in_a_folder_or_opened(put, load, root):
    exif = Image.Exif()
    exif[0x0112] = 6
    deep = NOISE[..., 0].astype(np.uint16) * 16
    put("a/deep.png", image=Image.fromarray(deep))
    put("a/deep turned.png", "a/deep turned.tif", image=Image.fromarray(np.rot90(deep).copy()), exif=exif)
    put("b/dark.tif", image=Image.fromarray(deep.astype(np.float32) / 2))
    put("b/large.jpg", image=Image.fromarray(NOISE).resize((900, 700)), exif=exif)
    put("b/palette.gif")
    settings = DataSettings(pixel_range=[0, 4095])
    data = load(pixel_range=settings.pixel_range)
    rows, names = read_inputs(root, data.schema, settings)
    np.testing.assert_array_equal(rows, data.inputs)
    np.testing.assert_array_equal(rows[:2], rows[[2, 2]])
    for row, name in zip(rows, names, strict=True):
        with Image.open(root / name) as image:
            for alone in (root / name, image):
                np.testing.assert_array_equal(read_inputs(alone, data.schema, settings)[0], [row])
    with Image.open(root / "b/palette.gif") as image:
        np.testing.assert_array_equal(read_inputs([image.copy()], data.schema, settings)[0], rows[-1:])


def test_prediction_never_loses_deep_pixels_silently(put, root):
    schema = Schema(kind="images", shape=(1, 8, 8), classes=None)
    put_deep(put, 0, 120, "uint16")
    with pytest.raises(InputError, match="keep fewer than"):
        read_inputs(root / "a/0.tif", schema, DataSettings())
    put_deep(put, 0, 120, "float32")
    with pytest.raises(InputError, match="0.tif: .* clipped"):
        read_inputs(root / "a/0.tif", schema, DataSettings())


@pytest.mark.parametrize(("kind", "dtype"), [("images", np.float32), ("images", bool), ("array", np.uint8)])
def test_an_array_on_another_scale_is_refused(kind, dtype):
    schema, rows = Schema(kind=kind, shape=(1, 8, 8), classes=None), np.eye(8, dtype=dtype)
    with pytest.raises(InputError, match="scale"):
        read_inputs(rows, schema, DataSettings())
    with pytest.raises(InputError, match="scale"):
        read_inputs(rows, schema, DataSettings(reader=1))
