"""One study for each seed, and the summary of several studies."""

import csv
import re
import shutil
from statistics import mean, stdev

import pytest
from markdown_it import MarkdownIt

import pbtune
from pbtune.search.dispatch import Dispatcher
from tests.support import Study, blobs, create, customers, invoke, run, snapshot, tiny, write_study

HERE = {"in_process": True, "mlflow": False}
SMALL = {"prior__model": "linear", "prior__epochs": 1}
DATA = {"source": "people.csv", "target": "outcome", "test": 0.2}
STUDY = tiny(data=DATA, posterior__objective=["seeger", "catoni"], claims=["recall"], **SMALL)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("seeds")
    customers(200).to_csv(home / "people.csv", index=False)
    write_study(home / "s.yaml", STUDY)
    flags = ("--workspace", home / "runs", "--in-process", "--no-mlflow")
    (home / "printed.txt").write_text(invoke("run", home / "s.yaml", "--seeds", "0,1,5", *flags))
    return home


@pytest.fixture
def studies(home):
    return [Study(home / "runs" / f"s-seed{seed}") for seed in (0, 1, 5)]


def summary(studies, folder, by=()):
    with pbtune.write_summary(studies, folder / "t.csv", by=by).open(newline="") as file:
        return list(csv.DictReader(file))


def test_seeds_that_run_together_divide_the_first_studys_share(home, studies, tmp_path):
    alone = pbtune.run(home / "s.yaml", workspace=tmp_path, overrides={"seed": 5}, **HERE).certificate
    assert [each.certificate["seed"] for each in studies] == [0, 1, 5]
    assert [each.certificate["holdout"]["delta"] for each in studies] == pytest.approx([0.05 * 0.15 * 0.8 / 3] * 3)
    assert studies[2].certificate["holdout"]["sha256"] == alone["holdout"]["sha256"]
    assert pbtune.verify(studies[2].path).risks_measured
    printed = " ".join((home / "printed.txt").read_text().split())
    assert (printed.count("Certificate for s-seed"), "is a summary, and no certificate" in printed) == (3, True)


def test_a_seed_that_is_added_later_was_not_fixed_in_advance(home, tmp_path):
    runs = shutil.copytree(home / "runs", tmp_path / "runs")
    before = snapshot(runs / "s-seed0")
    studies = pbtune.run_seeds(home / "s.yaml", seeds=[7, 0, 1, 5], resume=True, workspace=runs, **HERE)
    assert [each.status()["certified_bound"] is None for each in studies] == [True, False, False, False]
    assert snapshot(runs / "s-seed0") == before


@pytest.mark.parametrize("options", [{"seeds": [5], "overrides": {"prior.lr": 0.1}}, {"seeds": [0, 1, 5]}])
def test_a_seed_that_is_run_again_was_not_fixed_in_advance(home, tmp_path, options):
    runs = shutil.copytree(home / "runs", tmp_path / "runs", ignore=shutil.ignore_patterns("s-seed5"))
    again = pbtune.run_seeds(home / "s.yaml", workspace=runs, resume=True, **options, **HERE)[-1]
    assert again.status()["certified_bound"] is None


def test_interrupted_seeds_go_on_to_the_same_certificates(home, studies, tmp_path, monkeypatch):
    options, propose, calls = {"seeds": [0, 1, 5], "workspace": tmp_path} | HERE, Dispatcher.propose, iter(range(9))

    def stop_in_the_second_seed(self):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return propose(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(Dispatcher, "propose", stop_in_the_second_seed)
        pbtune.run_seeds(home / "s.yaml", **options)
    assert re.search("--resume.*s-seed1, with 1 of 3", " ".join(caught.value.__notes__))
    with pytest.raises(pbtune.InputError, match="exists already.*--resume"):
        pbtune.run_seeds(home / "s.yaml", **options)
    with pytest.raises(pbtune.InputError, match="prior.epochs was 1"):
        pbtune.run_seeds(home / "s.yaml", resume=True, overrides={"prior.epochs": 2}, **options)
    again = pbtune.run_seeds(home / "s.yaml", resume=True, **options)
    assert [each.certificate for each in again] == [each.certificate for each in studies]


def test_code_that_is_edited_after_one_seed_runs_no_other(tmp_path, monkeypatch):
    (code := tmp_path / "mine.py").write_text("def objective(risk): return risk")
    propose = Dispatcher.propose
    monkeypatch.setattr(Dispatcher, "propose", lambda self: code.write_text("objective = abs") and propose(self))
    file = write_study(tmp_path / "s.yaml", tiny(posterior__objective="mine.py:objective", **SMALL))
    with pytest.raises(pbtune.InputError, match="mine.py has changed"):
        pbtune.run_seeds(file, seeds=[0, 1], data=blobs(60), workspace=tmp_path, **HERE)
    assert [path.name for path in tmp_path.glob("s-seed*")] == ["s-seed0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--seeds", "0,0"), "twice"),
        (("--seeds", "0,-1"), "whole numbers"),
        (("--seeds", ""), "whole numbers"),
        (("--seeds", f"0,{2**63}"), "seed = "),
        (("--seeds", "0,1", "--set", "seed=3"), "takes no --set seed"),
        (("--seeds", "0,1000", "--set", f"name={'x' * 93}"), "up to 100 letters"),
    ],
)
def test_bad_seeds_start_nothing(home, tmp_path, options, message):
    with pytest.raises(pbtune.InputError, match=message):
        invoke("run", home / "s.yaml", "--workspace", tmp_path, "--in-process", *options)
    assert list(tmp_path.iterdir()) == []


def test_the_summary_has_the_certificates_mean_and_deviation(studies, tmp_path):
    [row], bounds = summary(studies, tmp_path), [each.certificate["bound"] for each in studies]
    assert (row["study"], row["n"]) == ("s", "3")
    assert (float(row["bound mean"]), float(row["bound std"])) == (mean(bounds), stdev(bounds))
    assert "no certificate" in row["note"]
    assert "leaves out 's-seed5'" in summary(studies[:2], tmp_path)[0]["note"]
    assert [each["bound std"] for each in summary(studies, tmp_path, "seed")] == ["", "", ""]


@pytest.mark.parametrize(("suffix", "between"), [("md", "|"), ("tex", "&")])
def test_printed_bounds_are_rounded_to_their_safe_side(studies, tmp_path, suffix, between):
    invoke("export", *(each.path for each in studies), "--summary", file := tmp_path / f"t.{suffix}")
    lines = [line.split(between) for line in file.read_text().splitlines() if line.count(between) > 3]
    cells, [exact] = dict(zip(map(str.strip, lines[0]), lines[-1], strict=True)), summary(studies, tmp_path)
    for name in (name for name in cells if name.endswith("bound") or "bound on" in name):
        excess = float(cells[name].split()[0]) - float(exact[f"{name} mean"])
        assert 0 <= (-excess if name.startswith("lower") else excess) < 1e-4
    assert any(name.startswith("lower bound on recall") for name in cells)


def test_by_a_searched_setting_it_has_scores_and_calls_nothing_a_bound(studies, tmp_path):
    rows = summary(studies, tmp_path, ["posterior.objective"])
    assert [(row["posterior.objective"], row["n"]) for row in rows] == [("catoni", "3"), ("seeger", "3")]
    scores = [each.dataframe().groupby("posterior.objective")["score"].min()["catoni"] for each in studies]
    assert float(rows[0]["trial score (not certified) mean"]) == pytest.approx(mean(scores))
    assert [name for name in rows[0] if "bound" in name.replace("bound rows", "")] == []
    assert "NOT certificates" in rows[0]["note"]


def test_scores_by_a_setting_say_what_else_may_explain_them(tmp_path):
    grid = {"posterior__lr": 0.05, "posterior__epochs": [1, 2], "posterior__keep": ["best", "last"]}
    studies = [run(tiny(**grid), tmp_path, blobs())]
    best, last = (row["note"] for row in summary(studies, tmp_path, "posterior.keep"))
    assert ("also varied 'posterior.epochs'" in last, "kept posterior epoch 0" in best) == (True, True)
    assert "epoch 0" not in last
    assert "also varied" not in summary(studies, tmp_path, ["posterior.keep", "posterior.epochs"])[0]["note"]


def test_unlike_studies_get_rows_of_their_own(tmp_path):
    def study(name, data=None, **changes):
        return run(tiny(**{"name": name} | SMALL | changes), tmp_path, data or blobs(80))

    studies = [study("a"), study("b", seed=1), study("c", seed=2, prior__lr=0.05)]
    studies += [study("d", certificate__delta=0.01), study("e", blobs(80, seed=1))]
    assert [row["study"] for row in summary(studies, tmp_path)] == ["a, b", "c", "d", "e"]
    rows = summary(studies, tmp_path, "prior.model")
    assert [(row["study"], row["delta"]) for row in rows] == [("a, b, c", "0.05"), ("d", "0.01"), ("e", "0.05")]
    assert "also differ in 'prior.lr'" in rows[0]["note"]
    assert float(rows[0]["estimate (not certified) mean"]) == pytest.approx(mean(each.estimate for each in studies[:3]))
    assert [name for name in rows[0] if "bound" in name] == []
    assert [row["n"] for row in summary(studies[:3], tmp_path, "prior.lr")] == ["2", "1"]


def test_a_regression_says_clipped_and_users_text_stays_text(tmp_path):
    name = "=a|b_<i>&50%#$x^~{[*](www.c.de)--`"
    study = tiny(name=name, task="regression", data={"target": "age"}, **SMALL)
    options = {"seeds": range(2), "data": customers(100), "workspace": tmp_path} | HERE
    studies = pbtune.run_seeds(study, **options)
    assert [each.path for each in pbtune.run_seeds(study, resume=True, **options)] == [each.path for each in studies]
    [row], clips = summary(studies, tmp_path), sorted(each.certificate["clip"] for each in studies)
    assert (row["study"], row["loss"]) == (f"'{name}", f"squared loss, clipped at {clips[0]:g} to {clips[1]:g}")
    assert ("clipped bound mean" in row, "different levels" in row["note"]) == (True, True)
    tokens = MarkdownIt().enable("table").parse(pbtune.write_summary(studies, tmp_path / "t.md").read_text())
    parts = [part for token in tokens if token.type == "inline" for part in token.children]
    assert ({part.type for part in parts}, name in [part.content for part in parts]) == ({"text"}, True)
    latex = pbtune.write_summary(studies, tmp_path / "t.tex").read_text()
    start = r"=a\textbar{}b\_\textless{}i\textgreater{}\&50\%\#\$x\textasciicircum{}\textasciitilde{}\{{[}{*}]"
    assert f"\n{start}(www.c.de)-{{}}-\\`{{}} & 2 & " in latex


def test_what_would_mislead_is_refused_and_nothing_is_written(studies, tmp_path):
    copy, unfinished = shutil.copytree(studies[0].path, tmp_path / "copy"), create(tiny(), tmp_path, blobs(60))
    for given, name, by, message in (
        ([*studies, copy], "t.md", (), "would count twice"),
        ([*studies, unfinished], "t.md", (), "has not finished"),
        (studies, "t.md", "prior.modle", "did you mean prior.model"),
        (studies, "t.pdf", (), ".csv, .md or .tex"),
    ):
        with pytest.raises(pbtune.InputError, match=message):
            pbtune.write_summary(given, tmp_path / name, by=by)
    (copy / "certificate" / "holdout.safetensors").write_bytes(b"")
    with pytest.raises(pbtune.PbtuneError, match="damaged"):
        pbtune.write_summary(copy, tmp_path / "t.md")
    assert list(tmp_path.glob("t.*")) == []
