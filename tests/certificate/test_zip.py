"""A certificate as one zip: every command takes it, and a damaged or foreign one is refused."""

import os
import shutil
import zipfile

import pandas as pd
import pytest

import pbtune
from pbtune.certificate.archive import write_archive
from pbtune.common.hashing import file_digest
from pbtune.errors import DamagedFileError
from pbtune.store.certificates import Certificate
from pbtune.store.codec import decode
from pbtune.store.migrations import FORMAT
from tests.support import customers, invoke, reseal, run, tiny, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    home = tmp_path_factory.mktemp("zipped")
    customers().to_csv(home / "rows.csv", index=False)
    return run(write_study(home / "s.yaml", tiny(data={"source": "rows.csv", "target": "outcome"})), home / "runs")


@pytest.fixture
def archive(study, tmp_path):
    (tmp_path / "page").write_text("<p>A report")
    write_archive(tmp_path / "certificate.zip", study.bundle, study.certificate["files"], tmp_path / "page")
    return tmp_path / "certificate.zip"


def repacked(archive, change):
    with zipfile.ZipFile(archive) as old:
        members = change([(name, old.read(name)) for name in old.namelist()])
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members:
            new.writestr(name, content)
    return archive


def test_every_command_takes_the_zip(study, archive, tmp_path):
    printed = invoke("verify", archive, "--data", study.path.parents[1] / "rows.csv")
    assert ("Verified" in printed, "covered by NO check" in printed) == (True, True)
    fresh = customers(seed=1)
    fresh.to_csv(tmp_path / "fresh.csv", index=False)
    invoke("predict", archive, tmp_path / "fresh.csv", "--out", tmp_path / "out.csv")
    expected = list(study.load().predict(fresh))
    assert (
        list(pd.read_csv(tmp_path / "out.csv")["prediction"]) == list(pbtune.load(archive).predict(fresh)) == expected
    )
    zipped, plain = (
        pbtune.certify(fresh, model=each, study=study.path, out=tmp_path / f"of-{each.name}")
        for each in (archive, study.path)
    )
    assert zipped.bound == plain.bound
    with pytest.raises(pbtune.InputError, match="rows"):
        pbtune.certify(customers(), model=archive, out=tmp_path / "seen")
    outer = shutil.make_archive(tmp_path / "given", "zip", zipped.path)  # which holds the study's folder too
    assert pbtune.verify(outer, data=fresh, strict=True).record.bound == zipped.bound


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.removeprefix("certificate/"),
        lambda name: f"Résultats 2/{name}",
        lambda name: name.replace("/", "\\"),
    ],
)
def test_a_zip_that_was_packed_again_is_read(study, archive, rename):
    litter = [("__MACOSX/certificate/._certificate.json", b"\0")]
    repacked(archive, lambda members: [(rename(name), content) for name, content in members] + litter)
    assert pbtune.load(archive).bound == study.certificate["bound"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: [("notes.txt", b"")], "holds no certificate.json"),
        (lambda members: [*members, ("certificate/../escaped", b"")], "outside its folder"),
        (lambda members: [*members, ("/escaped", b"")], "outside its folder"),
        (lambda members: [*members, members[0]], "twice"),
        (lambda members: [*members, ("other/certificate.json", b"{}")], "several certificates"),
        (lambda members: [*members, ("certificate/zeros", bytes(2**28))], "unpack it yourself"),
        (lambda members: [*members, ("certificate/code/os.py", b"")], "not part of the certificate"),
        (lambda members: [(name, b"" if ".whl" in name else each) for name, each in members], "whl is damaged"),
        (
            lambda members: [each for each in members if "holdout.safe" not in each[0]],
            "damaged, missing or was changed",
        ),
    ],
)
def test_a_foreign_or_changed_zip_is_refused(archive, change, message):
    pbtune.load(archive)  # what was unpacked before must not be taken for the new file
    with pytest.raises(pbtune.PbtuneError, match=message):
        pbtune.verify(repacked(archive, change))


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:-100],
        lambda whole: b"<html>Sign in",
        lambda whole: whole.replace(b'"bound"', b'"bount"', 1),
    ],
)
def test_a_damaged_zip_is_refused(archive, tmp_path, damage):
    archive.write_bytes(damage(archive.read_bytes()))
    for use in (pbtune.verify, pbtune.load, lambda each: pbtune.certify(customers(), model=each, out=tmp_path / "out")):
        with pytest.raises(pbtune.InputError, match="certificate.zip cannot be unpacked"):
            use(archive)


@pytest.mark.parametrize("name", ["certificate.json", "holdout.json"])
def test_json_of_too_many_values_is_refused_before_it_is_parsed(study, tmp_path, name):
    folder = shutil.copytree(study.bundle, tmp_path / "certificate")
    (folder / name).write_bytes(b"[" + b"[]," * 3_000_000)  # parsed, it would be called no JSON
    if name != "certificate.json":
        reseal(folder / "certificate.json", lambda content: content["files"].update({name: file_digest(folder / name)}))
    for place in (folder, shutil.make_archive(tmp_path / "small", "zip", folder)):
        with pytest.raises(pbtune.PbtuneError, match=f"{name} .*more than 5,000,000 values, the limit"):
            pbtune.load(place, "holdout")
    with pytest.raises(pbtune.PbtuneError, match="5,000,000 values"):
        pbtune.verify(folder)


def test_json_of_too_many_keys_is_refused(tmp_path):
    (tmp_path / "certificate.json").write_bytes(b"{" + b'"a":0,' * 1_000_001)
    with pytest.raises(pbtune.PbtuneError, match="more than 1,000,000 keys, the limit"):
        pbtune.verify(tmp_path)


@pytest.mark.parametrize("name", ["certificate.json", "estimate.json"])
def test_a_huge_record_is_refused_before_it_is_read(tmp_path, name):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, 200 << 20)
    for use in (pbtune.verify, pbtune.load):
        with pytest.raises(pbtune.PbtuneError, match="200 MiB, and the limit is 128 MiB"):
            use(tmp_path)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_list_of_wrong_entries_is_refused_at_the_first(study, is_nested):
    content = study.certificate | {"drawn": dict(study.certificate["drawn"])}
    wrong = [{}] * 1000
    content["drawn"]["claims"] = [content["drawn"]["claims"][0] | {"parts": wrong}] if is_nested else wrong
    with pytest.raises(DamagedFileError, match="drawn.claims.0") as caught:
        decode(Certificate, content, FORMAT, "certificate.json")
    assert caught.value.__cause__.error_count() < 20
