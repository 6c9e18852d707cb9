"""Several seeds on one real Ray, in a bucket."""

import pytest
import ray

import pbtune
from tests.stack.bucket_server import bucket_server
from tests.support import customers, invoke, tiny, write_study


def test_seeds_share_one_ray_and_their_studies_are_summarised_extended_and_exported(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    customers(200).to_csv("people.csv", index=False)
    (tmp_path / "mine.py").write_text("def objective(risk): return risk")
    file = write_study(tmp_path / "s.yaml", tiny(data={"source": "people.csv", "target": "outcome"}))
    init, starts = ray.init, []
    monkeypatch.setattr(ray, "init", lambda **options: starts.append(init(**options)))
    with bucket_server():
        studies = pbtune.run_seeds(file, seeds=[0, 1], workspace="s3://studies/seeds", mlflow=False)
        assert (len(starts), ray.is_initialized()) == (1, False)
        here = pbtune.run_seeds(file, seeds=[0, 1], in_process=True, mlflow=False)
        assert [each.certificate["drawn"] for each in studies] == [each.certificate["drawn"] for each in here]
        invoke("export", *(each.path for each in studies), "--summary", "bucket.md")
        assert (tmp_path / "bucket.md").read_text() == pbtune.write_summary(here, "here.md").read_text()
        overrides = {"posterior.objective": "mine.py:objective"}
        extended = pbtune.resume(studies[0].path, trials=2, overrides=overrides, in_process=True, mlflow=False)
        assert extended.dataframe()["state"].tolist() == ["complete"] * 2
        extended.save_best("best.yaml")
        with pytest.raises(pbtune.InputError, match="chose these settings"):
            pbtune.check("best.yaml")
