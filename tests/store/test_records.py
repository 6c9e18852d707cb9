import json
import shutil

import pytest

import pbtune
from pbtune.common.caveats import AssumptionId, WarningId
from pbtune.config.sections import Versions
from pbtune.errors import DamagedFileError
from pbtune.store import migrations
from pbtune.store.codec import decode, encode, unpack
from pbtune.store.records import Manifest, TrialRecord
from pbtune.store.study_store import StudyStore
from pbtune.study.plan import StudyFile
from tests.support import ROOT, blobs, reseal, resume, run, tiny, write_study

FORMAT_1 = ROOT / "tests" / "released" / "format-1"


def test_a_record_keeps_any_text_and_refuses_what_it_does_not_know():
    record = TrialRecord(number=3, params={"prior.model": "caf\udce9.py:f"}, reason="\udc80")
    content, format = unpack(encode(record), "here")
    assert decode(TrialRecord, content, format, "here") == record
    for change, cause in (({"state": "done"}, "state: Input should be"), ({"colour": 1}, "colour: Extra")):
        with pytest.raises(DamagedFileError, match=f"here is damaged .{cause}"):
            decode(TrialRecord, content | change, format, "here")


def test_format_1_keeps_its_versions_and_gains_ids():
    store = StudyStore.open(FORMAT_1 / "runs" / "stored")
    certificate, ones = store.certificate(), {"accounting": 1, "reader": 1, "preprocessing": 1}
    assert store.manifest.settings["versions"] == certificate.versions == ones
    assert certificate.assumption_ids == ["independent-rows", "schema-known", "chosen-in-advance", "seeded-randomness"]
    assert certificate.warning_ids == ["no-better-than-baseline"]
    assert store.rounds()[0].results.holdout.claims == certificate.holdout.claims
    assert (store.trial(0).best_mean.epoch, store.trial(0).best_mean.score) == (1, certificate.bound)


def test_a_format_1_warning_gets_its_id_whatever_the_users_column_is_called():
    content, format = unpack((FORMAT_1 / "runs" / "stored" / "study.json").read_bytes(), "here")
    content["warnings"] = [
        "Column 'The losses look heavy-tailed' copies the target, so a low certified risk would say nothing about",
        "Column 'id' looks like an identifier: 80 different values in 80 rows. It says nothing about new rows; add",
    ]
    found = [each.id for each in decode(Manifest, content, format, "here").warnings]
    assert found == [WarningId.TARGET_COPY, WarningId.IDENTIFIER_COLUMN]


def test_an_assumption_of_a_later_format_is_not_missing_from_an_earlier_certificate(tmp_path, monkeypatch):
    bundle = shutil.copytree(FORMAT_1 / "runs" / "stored" / "certificate", tmp_path / "certificate")
    reseal(bundle / "certificate.json", lambda content: content["assumptions"].pop(3))
    with pytest.raises(pbtune.VerificationError, match="leaves out an assumption: seeded-randomness"):
        pbtune.verify(bundle)
    earlier = migrations.KNOWN_ASSUMPTIONS[1] - {AssumptionId.SEEDED_RANDOMNESS}
    monkeypatch.setitem(migrations.KNOWN_ASSUMPTIONS, 1, earlier)
    assert pbtune.verify(bundle).checked


def test_a_new_study_stores_its_versions_and_cannot_change_them(tmp_path):
    study = run(tiny(), tmp_path, blobs())
    records = [path for path in study.path.rglob("*.json") if not path.name.endswith("input_example.json")]  # MLflow's
    assert {json.loads(path.read_text())["format"] for path in records} == {3}
    assert study.store.manifest.settings["versions"] == study.certificate["versions"]
    with pytest.raises(pbtune.InputError, match="versions.reader = 9"):
        resume(study.path, overrides={"versions.reader": 9})


@pytest.mark.parametrize(("name", "earlier"), [("accounting", 1), ("reader", 1), ("preprocessing", 2)])
def test_a_new_study_cannot_choose_earlier_rules(tmp_path, name, earlier):
    with pytest.raises(pbtune.InputError, match=f"versions.{name} = {earlier}.*remove `versions`"):
        run(tiny(versions={name: earlier}), tmp_path, blobs())


def test_a_file_that_pbtune_wrote_runs_under_todays_rules(tmp_path):
    saved = ROOT / "tests/released/format-2/runs/finished/study.yaml"
    exported = tiny(data__source="digits", versions={"preprocessing": 2}, chosen_on=[{"sha256": "0" * 64}])
    for path in (saved, write_study(tmp_path / "best.yaml", exported)):
        assert StudyFile.read(path, {}).spec().versions == Versions()
    Versions().refuse_earlier()
