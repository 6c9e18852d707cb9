import gzip
import hashlib
import io
import os
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune.data.builtin import BUILTIN
from tests.support import blobs, command, customers, invoke, run, tiny

EVIDENCE = ["--risk", 0.08, "--priors", 1000, "--delta", 0.05, "--divergence", 5]


def test_bound_prints_one_number():
    assert float(invoke("bound", "binomial", *EVIDENCE, "--m", 30000)) == pytest.approx(0.089588, abs=1e-6)
    assert float(invoke("bound", "stochastic", *EVIDENCE, "--m", 30000, "--samples", 400)) == pytest.approx(
        0.139165, abs=1e-6
    )
    assert int(invoke("bound", "renyi", *EVIDENCE, "--target", 0.09243)) == pytest.approx(30000, abs=5)


@pytest.mark.parametrize(
    "arguments",
    [
        ["renyl", "--m", 9],
        ["renyi"],
        ["renyi", "--m", 0],
        ["stochastic", "--m", 9],
        ["renyi", "--m", 9, "--divergence", -1],
    ],
)
def test_bound_refuses_what_would_be_false_or_unknown(arguments):
    with pytest.raises(pbtune.InputError):
        options = dict(zip(EVIDENCE[::2], EVIDENCE[1::2], strict=True)) | dict(
            zip(arguments[1::2], arguments[2::2], strict=True)
        )
        invoke("bound", arguments[0], *(f"{name}={value}" for name, value in options.items()))


@pytest.mark.parametrize(("target", "task"), [([], "classification"), (["--target", "age"], "regression")])
def test_init_writes_a_study_that_checks(tmp_path, monkeypatch, target, task):
    monkeypatch.chdir(tmp_path)
    customers().to_csv('my: "table" #1.csv', index=False)
    assert task in invoke("init", 'my: "table" #1.csv', *target, "--out", "studies/s.yaml")
    checked = invoke("check", "studies/s.yaml", "--set", "prior.epochs=3")
    assert all(words in checked for words in ("plan", "spend", "missing", "bound rows", "K = 12"))
    with pytest.raises(pbtune.InputError, match="never overwritten"):
        invoke("init", "--out", "studies/s.yaml")


def test_shell_completion_offers_the_commands():
    words = {"_PBTUNE_COMPLETE": "complete_bash", "COMP_WORDS": "pbtune re", "COMP_CWORD": "1"}
    assert command(env=os.environ | words).stdout.split() == ["resume", "report", "register"]


def test_trials_and_figures_export_and_text_stays_text(tmp_path):
    folder = run(tiny(name="=sum(1)", prior__lr=[0.01, 0.02]), tmp_path, blobs())
    invoke("export", folder.path, "--csv", tmp_path / "t.csv", "--figures", tmp_path / "f", "--format", "svg")
    written, frame = pd.read_csv(tmp_path / "t.csv"), pbtune.Study(folder.path).dataframe()
    assert (set(written["study"]), set(frame["study"])) == ({"'=sum(1)"}, {"=sum(1)"})
    assert list(written["score"]) == pytest.approx(list(frame["score"]))
    assert sorted(frame["prior.lr"]) == [0.01, 0.02]
    assert "<svg" in (tmp_path / "f" / "certificate.svg").read_text()
    assert pbtune.Study(folder.path).save_figures(tmp_path)[0].read_bytes().startswith(b"\x89PNG")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def test_a_public_set_is_downloaded_checked_and_read_compressed_or_not(tmp_path):
    (served := tmp_path / "served").mkdir()
    arrays, files = [np.ones((6, 28, 28)), np.arange(6), np.ones((2, 28, 28)), np.arange(2)], []
    for (name, _), array in zip(BUILTIN["mnist"].files, arrays, strict=True):
        (served / name).write_bytes(gzip.compress(idx(array)))
        (tmp_path / name.removesuffix(".gz")).write_bytes(idx(array))
        files.append((name, hashlib.md5((served / name).read_bytes()).hexdigest()))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local = replace(BUILTIN["mnist"], address=f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(pbtune.InputError, match="checksum.*data.root"):
            local.load("mnist", tmp_path / "wrong", download=True)
        fetched = replace(local, files=tuple(files)).load("mnist", tmp_path / "root", download=True)
        server.shutdown()
    assert (fetched.inputs.shape, fetched.given_test_rows) == ((8, 1, 28, 28), 2)
    assert fetched.fingerprint() == local.load("mnist", tmp_path, download=False).fingerprint()
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(arrays[0])[:-9])
    with pytest.raises(pbtune.InputError, match="damaged"):
        local.load("mnist", tmp_path, download=False)


def test_cifar10_is_read_from_its_binary_archive(tmp_path):
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for label, name in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([label]) + b"\1" * 1024 + b"\2" * 1024 + b"\3" * 1024))
    dataset = BUILTIN["cifar10"].load("cifar10", tmp_path, download=False)
    assert (list(dataset.targets), list(dataset.inputs[0, :, 5, 5]), dataset.given_test_rows) == (
        [*range(6)],
        [1, 2, 3],
        1,
    )


def test_mnist_is_read_whole(public_data):
    checked = str(pbtune.check({"data": {"source": "mnist", "root": public_data}}))
    assert "42,060 training rows, 10,000 test rows" in checked
    with pytest.raises(pbtune.InputError, match="the other of MNIST and Fashion-MNIST"):
        pbtune.check({"data": {"source": "fashion-mnist", "root": public_data / "mnist"}})
