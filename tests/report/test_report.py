"""What the report and the printed result say, against figures that are computed here in another way."""

import base64
import re
import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import stats

import pbtune
from pbtune.certificate.wording import headline_text, rate_text, rounded_up
from pbtune.certification.metrics import Measurement
from pbtune.report.description import interval_on_test_rows, network_text, split_text, text_on_test_rows
from pbtune.report.figures import figures_of
from pbtune.report.page import confusion_matrix, report_files
from pbtune.report.tightening import tightening_of
from pbtune.report.view import StudyView
from tests.report.studies import make_studies, page_text
from tests.support import Study, invoke, resume


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return make_studies(tmp_path_factory.mktemp("reported"))


@pytest.fixture
def report(tmp_path):
    """The text of a report."""

    return lambda *shown: page_text(pbtune.write_report(shown, tmp_path / "report.html"))


def view_of(study):
    return StudyView.of(study.store)


def clopper_pearson(errors, rows, level):
    return float(stats.beta.isf(level, errors + 1, rows - errors))


@pytest.mark.parametrize(
    ("rate", "text"), [(0.01896, "2 in 100"), (0.0101, "11 in 1,000"), (0.07, "7 in 100"), (1.0, "100 in 100")]
)
def test_a_rate_is_put_in_whole_numbers(rate, text):
    assert rate_text(rate) == text


@given(st.floats(1e-12, 1))
def test_a_rate_in_words_is_never_lower_and_at_most_a_tenth_higher(rate):
    said = Fraction(*map(int, rate_text(rate).replace(",", "").split(" in ")))
    assert 1 <= said / Fraction(repr(rate)) <= Fraction(11, 10)


def test_the_page_and_the_terminal_open_alike_and_explain_a_term_before_they_use_it(studies, report):
    certificate = studies.first.certificate
    best = certificate[certificate["best"]]
    opening = (
        f"Certificate for first With at least 95% confidence, the network '{certificate['best']}' of trial "
        f"{best['trial']} misclassifies on average at most {rate_text(best['bound'])} new examples: its true error is "
        f"at most {rounded_up(best['bound'])}."
    )
    for text in (page := report(studies.first), " ".join(str(studies.first).split())):
        assert text.startswith(opening)
    for text in (page, " ".join(invoke("status", studies.first.path).partition("\nData:")[2].split())):
        assert [text.index(f"(the {term})") + 5 - text.index(term) for term in ("prior", "bound rows")] == [0, 0]
    first_screen = page.partition("The two certified networks")[0]
    named = (f"first/certificate/{best['weights']}", best["sha256"][:12], "mlp", "300 rows")
    assert [each for each in (*named, *certificate["assumptions"]) if each not in first_screen] == []
    assert page.index("Estimates, not certified") > len(first_screen)
    marked = {
        kind: int(trial)
        for trial, kinds in re.findall(r"(\d+) ★ certified: ([a-z, ]+)", page)
        for kind in re.findall(r"\w+", kinds)
    }
    assert marked == {kind: certificate[kind]["trial"] for kind in ("drawn", "holdout")}


@pytest.mark.parametrize(
    ("kind", "said", "unsaid"),
    [
        ("third", ["all 300 rows (the bound rows)", "as it was initialised"], ["for training a network"]),
        ("unmet", ["The requirement is NOT met. With at least", "the bound on the recall of 'ill'"], []),
        ("abstaining", ["misclassifies or leaves unanswered", '"none" is no answer', "Only the certified thr"], []),
        ("grouped", ["for a new group (who)", "clipped at 4", "twice the bound groups"], ["misclassif", "Confusion"]),
        ("many", ["Of 14 classes"], ["Only the certified threshold"]),
        ("dead", ["no certificate yet", "pbtune resume", "1 interrupted"], ["running", "confidence", "tighten"]),
        ("released", ["at most 71 in 100", "What would tighten it most"], ["Confusion"]),
    ],
)
def test_each_kind_of_study_has_its_own_words(studies, report, kind, said, unsaid):
    page = report(getattr(studies, kind))
    assert ([each for each in said if each not in page], [each for each in unsaid if each in page]) == ([], [])


def test_the_headline_of_a_page_says_once_that_the_requirement_is_not_met(studies, report):
    headline, _, rest = report(studies.unmet).partition(" Data ")
    assert headline.lower().count("not met") == 1
    assert "Warning: The requirement is not met: the recall of 'ill' was to be at least 0.95" in rest


def test_a_bound_on_groups_is_no_promise_about_one_and_a_bound_of_1_says_so(studies):
    certificate = studies.first.store.certificate().model_copy(update={"best": "holdout"})
    grouped = headline_text(certificate.model_copy(update={"group": "who"}))
    assert re.search(r"in 1,?0+ of the group's examples.*a single group may fare much worse", grouped)
    useless = certificate.holdout.model_copy(update={"claims": [replace(certificate.holdout.claims[0], bound=1.0)]})
    texts = [headline_text(each) for each in (certificate, certificate.model_copy(update={"holdout": useless}))]
    assert ["says nothing" in each for each in texts] == [False, True]


def test_a_network_is_described_by_the_training_that_it_had(studies):
    view = view_of(studies.third)

    def described(metrics):
        trials = [each.model_copy(update={"metrics": metrics}) for each in view.trials]
        return network_text(replace(view, trials=trials), view.certificate, "drawn")

    assert described({"kept_epoch": 30, "divergence/kl": 9}).startswith("mlp, trained for 30 epochs on the bound rows")
    assert described({"divergence/kl": 9}).startswith("mlp, trained on the bound rows")
    assert described({"kept_epoch": 0, "divergence/kl": 0}).endswith("It was not trained on the bound rows.")
    trained = studies.first.store.certificate().model_copy(update={"best": "holdout"})
    untrained = trained.model_copy(update={"holdout": trained.holdout.model_copy(update={"prior_epoch": 0})})
    assert ["are for training" in split_text(each) for each in (trained, untrained)] == [True, False]


def test_a_failed_study_promises_no_certificate(studies, report, tmp_path):
    failed = Study(shutil.copytree(studies.dead.path, tmp_path / "failed"))
    failed.store.update_progress(state="failed")
    assert all("because no trial completed" in text for text in (report(failed), failed.status()["statement"]))


def test_what_would_tighten_a_bound_is_its_formula_with_one_input_changed(studies):
    certificate = studies.claimed.store.certificate().model_copy(update={"best": "holdout"})
    goal, found = certificate.holdout.claims[2], tightening_of(certificate)
    errors, level = round(goal.risk * goal.rows), goal.delta / goal.candidates
    expected = {
        "more rows": clopper_pearson(2 * errors, 2 * goal.rows, level),
        "a better model": clopper_pearson(-(-errors // 2), goal.rows, level),
        "a smaller grid": clopper_pearson(errors, goal.rows, goal.delta),
    }
    assert found.statement.metric == "false_positive_rate"
    assert {each.remedy: each.value for each in found.estimates} == pytest.approx(expected)
    assert [each.remedy for each in found.estimates] == sorted(expected, key=expected.get)


def test_a_smaller_grid_still_pays_for_the_threshold(studies):
    certificate = studies.abstaining.store.certificate().model_copy(update={"best": "holdout"})
    found = tightening_of(certificate)
    goal, [estimate] = found.statement, [each for each in found.estimates if each.remedy == "a smaller grid"]
    assert estimate.value == pytest.approx(clopper_pearson(round(goal.risk * goal.rows), goal.rows, goal.delta / 401))


def test_the_confusion_matrix_and_the_curves_are_those_of_the_certified_network(studies):
    study, view = studies.claimed, view_of(studies.claimed)
    for kind, observed in view.observations.items():
        positions = load_file(study.bundle / f"{kind}-rows.safetensors")["bound"]
        rows, network = pd.read_csv(study.path.parents[1] / "claimed.csv").iloc[positions], study.load(kind)
        counted = pd.crosstab(rows["state"].to_numpy(), network.predict(rows))
        assert confusion_matrix(observed.confusion, ("ill", "well")).counts == counted.to_numpy().tolist()
        odds = np.log(np.divide(*network.predict_proba(rows[rows["state"] == "ill"]).T))
        assert observed.curves[0].values == pytest.approx([np.mean(odds > each) for each in observed.thresholds])
        at, claims = observed.thresholds.index(network.threshold), view.certificate.networks[kind].claims
        assert {each.statement: each.values[at] for each in observed.curves} == pytest.approx(
            {position: each.estimate for position, each in enumerate(claims)}
        )
    assert set(view.observations) == {"drawn", "holdout"}
    assert b"only here is anything certified" in list(figures_of(view))[1].render("svg")


def test_many_classes_are_pooled_and_no_row_is_lost():
    entries = [(label, label, 5) for label in range(12)] + [(11, 10, 3), (11, -2, 2), (8, -1, 1), (0, 9, 1)]
    matrix = confusion_matrix(entries, "abcdefghijkl")
    assert matrix.columns == [*"abcdeijkl", "rest", "none"]
    assert (matrix.counts[8], matrix.counts[9]) == ([0] * 7 + [3, 5, 0, 2], [0] * 9 + [15, 0])
    assert np.sum(matrix.counts) == 67


def test_observations_come_from_the_certified_round_and_may_be_damaged(studies, tmp_path):
    study = resume(shutil.copytree(studies.released.path.parents[1], tmp_path / "home") / "runs" / "stored", trials=2)
    view = view_of(study)
    # The release measured round 1, and stored no recall and no observations.
    assert set(view.observations) == {kind for kind, each in view.certificate.networks.items() if each.measured_recall}
    assert len(list(study.path.glob("rounds/002/observed-*"))) == 2
    study = Study(shutil.copytree(studies.many.path, tmp_path / "many"))
    (study.path / "rounds" / "001" / "observed-holdout.json").write_text("{")
    assert set(view_of(study).observations) == {"drawn"}


def test_a_test_risk_has_its_exact_interval_and_one_above_the_bound_is_explained(studies):
    view = view_of(studies.claimed)
    certificate, rows = view.certificate, view.certificate.data.test_rows
    exact = stats.binomtest(round(certificate.holdout.test_risk * rows), rows).proportion_ci()
    for each in (view, replace(view, observations={})):
        assert interval_on_test_rows(each, certificate, "holdout") == pytest.approx(tuple(exact))
    for excess, words in ((0.01, "may be chance"), (0.2, "whole interval is above")):
        worse = certificate.holdout.model_copy(update={"test_risk": certificate.holdout.bound + excess})
        assert words in text_on_test_rows(
            replace(view, observations={}), certificate.model_copy(update={"holdout": worse})
        )


def test_the_interval_of_grouped_test_rows_counts_groups(studies):
    view = view_of(studies.grouped)
    observed, risk = view.observations["holdout"], view.certificate.holdout.test_risk
    as_rows = observed.model_copy(update={"test": Measurement(risk / 4, 150, observed.test.histogram)})
    low, high = interval_on_test_rows(view, view.certificate, "holdout")
    narrow = interval_on_test_rows(replace(view, observations={"holdout": as_rows}), view.certificate, "holdout")
    assert observed.test.rows == 30
    assert 0 < low < narrow[0] < risk < narrow[1] < high < 4
    assert interval_on_test_rows(replace(view, observations={}), view.certificate, "holdout") is None


def test_a_figure_that_says_nothing_is_left_out(studies):
    def names(view):
        return [each.name for each in figures_of(view) if each.telling]

    view = view_of(studies.first)
    assert [each for each in names(view) if each != "posterior"] == ["certificate", "history", "split"]
    assert (names(view_of(studies.second)), names(view_of(studies.dead))) == (["certificate"], [])
    both = [each.model_copy(update={"params": each.params | {"prior.lr": lr}}) for each in view.trials for lr in (1, 2)]
    assert ["importances" in names(replace(view, trials=both * times)) for times in (3, 4)] == [False, True]
    alike = [each.model_copy(update={"metrics": each.metrics | {"score": 0.3}}) for each in view.trials]
    assert {"history", "split"}.isdisjoint(names(replace(view, trials=alike)))
    assert "importances" not in names(replace(view, trials=alike * 7))


@pytest.mark.parametrize("kind", ["second", "grouped", "unmet", "released"])
def test_an_export_has_the_figures_that_scripts_rely_on_even_if_they_say_little(studies, tmp_path, kind):
    written = {path.stem for path in getattr(studies, kind).save_figures(tmp_path, "svg")}
    assert written >= {"certificate", "history", "stochastic"}


def test_an_export_has_importances_from_three_different_scores_on_as_released(studies, tmp_path):
    assert tmp_path / "importances.svg" in pbtune.Study(studies.first.path).save_figures(tmp_path, "svg")
    assert "this may be chance" in (tmp_path / "importances.svg").read_text()


def test_a_stored_page_shows_the_figures_that_are_stored_with_it(studies):
    files = report_files(view_of(studies.second))
    shown = re.findall(rb'src="data:image/[^,]*,([^"]*)"', files["report.html"])
    assert (list(files), list(map(base64.b64decode, shown))) == (
        ["certificate.png", "report.html"],
        [files["certificate.png"]],
    )


def test_a_comparison_names_each_loss_and_what_is_unfinished(studies, report):
    page = report(studies.many, studies.grouped, studies.dead, studies.released, studies.unmet)
    said = ("many.csv, predicting y (error)", "squared, clipped at 4", "– – No result yet: interrupted")
    said += ("Certified alone, by an earlier release", "requirement NOT met", ": The requirement is not met")
    assert [each for each in said if each not in page.partition("Each study's own report")[0]] == []


def test_the_printed_certificate_is_short_and_status_has_the_rest(studies):
    study, certificate = studies.claimed, studies.claimed.store.certificate()
    short, full = (" ".join(each.split()) for each in (str(study), invoke("status", study.path)))
    assert len(str(study).splitlines()) <= 15
    assert all(each in short for each in (headline_text(certificate, cases="rows"), "Files:", "assumptions", "status"))
    rest = [*certificate.assumptions, "balanced error over", "Two networks are certified", "raised the bound"]
    assert [each for each in rest if each in short or each not in full] == []
