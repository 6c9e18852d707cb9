"""A study's data and networks in plain words, for the terminal and the page. Each term is explained as it comes."""

import shlex
from decimal import ROUND_FLOOR
from pathlib import PurePath
from typing import NamedTuple

from pbtune.certificate.wording import best_first, rounded_up
from pbtune.certification.metrics import Measurement
from pbtune.certification.statements import NetworkKind
from pbtune.common.spelling import counted, quoted
from pbtune.report.terminal import rows_text, short
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.certificates import Certificate, PriorChoice, StudyResult
from pbtune.store.estimates import Estimate
from pbtune.store.records import Manifest, StudyState, TrialRecord
from pbtune.theory.bounds import Evidence, betting, holdout
from pbtune.trial.claim_keys import KEPT_EPOCH

_OF_DIGITS = ("digits", "mnist")
_EACH_TAIL = 0.025  # of a test risk's 95% interval


class NetworkRow(NamedTuple):
    network: str
    bound: str
    on_bound_rows: str
    on_test_rows: str
    units: str
    method: str


def cases_of(manifest: Manifest) -> str:
    """Return what the study's rows are called, such as `images`."""
    if manifest.settings["data"]["source"] in _OF_DIGITS:
        return "digits"
    return {"images": "images", "table": "rows"}.get(manifest.data.row_schema.kind, "examples")


def source_of(manifest: Manifest) -> str:
    """Return the data's name, without the folders of the machine that it was on."""
    source = str(manifest.settings["data"]["source"])
    if source.startswith(f"{layout.GIVEN}/"):
        return "passed from Python"
    return PurePath(source).name if PurePath(source).is_absolute() else source


def no_certificate_text(manifest: Manifest, state: StudyState) -> str:
    if state is StudyState.FAILED:
        return "There is no certificate, because no trial completed. `pbtune logs` says why."
    resume = " The study has stopped; `pbtune resume` goes on with it." * (state is StudyState.INTERRUPTED)
    if not manifest.is_certified:
        return f"There is no estimate yet, and this study will give no certificate.{resume}"
    return f"There is no certificate yet.{resume}"


def next_step(manifest: Manifest, place: str) -> str | None:
    """Say what to do after a study at `place`. An opening is the last step."""
    if manifest.standing.get("opening"):
        return None
    if manifest.data.sealed_rows:
        return (
            "Next: run other studies if you like, and compare them with `pbtune list`. Then certify the best one, "
            f"once, on the {manifest.data.sealed_rows:,} sealed rows: `pbtune unseal {shlex.quote(place)}`. That "
            "bound pays for no search."
        )
    if manifest.is_certified:
        return "No row is sealed, so a further study on these rows gives only an estimate."
    return (
        "No row is sealed. To certify this network, take fresh rows: `pbtune certify DATA --model "
        f"{shlex.quote(place)} --out DIR`. Another --workspace starts afresh, but you may then not pick between the "
        "two."
    )


def data_text(manifest: Manifest) -> str:
    data, schema = manifest.data, manifest.data.row_schema
    groups = f" in {counted(data.training_groups, 'group')}" if data.training_groups else ""
    size = counted(data.training_rows, "row") + groups
    size += f" and {data.test_rows:,} more only for testing" if data.test_rows else ""
    size += f", beside {data.sealed_rows:,} that are sealed" if data.sealed_rows else ""
    what = f"{len(schema.classes):,} classes" if schema.classes else "a number"
    target = f"{quoted(schema.target)} ({what})" if schema.target else what
    return f"{source_of(manifest)}, {size}; predicting {target}."


def split_text(certificate: Certificate) -> str:
    """Explain a prior, its rows and the bound rows, with the best network's figures."""
    network, data = certificate.networks[certificate.best], certificate.data
    unit = "group" if certificate.group else "row"
    meaning = '"New" means from the same source.'
    if certificate.population:
        meaning = f'"New" means from the same source, and {certificate.population}.'
    if not (others := (data.training_groups or data.training_rows) - network.m):
        return (
            f"The bound is computed on all {counted(network.m, unit)} (the bound rows). Training starts from a "
            f"network that has seen none of them (the prior). {meaning}"
        )
    if certificate.seal and certificate.seal.opening:
        return (
            f"The network (the prior) comes from the {counted(others, f'open {unit}')}. The bound is computed on the "
            f"{network.m:,} that were sealed until now (the bound rows). {meaning}"
        )
    use = "training a network in the ordinary way" if network.prior_epoch else "preparing, not training, a network"
    return (
        f"A random {counted(others, unit)} are for {use} (the prior). The bound is computed on the other "
        f"{network.m:,} (the bound rows). {meaning}"
    )


def model_text(manifest: Manifest, network: PriorChoice) -> str:
    """Describe a network's model, as in `mlp (width=64) on frozen timm/resnet18`."""
    settings = TrialRecord(number=network.trial, params=network.params).settings(manifest.settings)
    prefix = "prior.model_args"
    arguments = dict(settings.get(prefix) or {})
    arguments |= {
        key.removeprefix(f"{prefix}."): each for key, each in settings.items() if key.startswith(f"{prefix}.")
    }
    text = PurePath(settings["prior.model"]).name
    if arguments:
        text += f" ({', '.join(f'{name}={short(value)}' for name, value in arguments.items())})"
    if backbone := settings["prior.backbone"]:
        has_adapters = any(value for key, value in settings.items() if key.startswith("prior.lora"))
        text += f" on {'frozen' if settings['prior.frozen'] and not has_adapters else 'fine-tuned'} {backbone}"
        text += " (LoRA)" * has_adapters
    if settings["prior.features"] != "none":
        text += f" on fixed {settings['prior.features']} features"
    return text


def network_text(view: StudyView, certificate: Certificate, kind: NetworkKind) -> str:
    """Say what a certified network is. This text follows `split_text`."""
    network = certificate.networks[kind]
    model = model_text(view.manifest, network)
    age = f"after epoch {network.prior_epoch}" if network.prior_epoch else "as it was initialised"
    prior = f"the prior of trial {network.trial} {age}"
    if view.manifest.standing.get("inherits"):
        prior = "the drawn network of the study that was unsealed, as it was"
    if kind is NetworkKind.HOLDOUT:
        return f"{model}: {prior}. It was not trained on the bound rows."
    metrics = next((each.metrics for each in view.trials if each.number == network.trial), {})
    kept = 0 if metrics.get("divergence/kl") == 0 else metrics.get(KEPT_EPOCH)
    noise = "one random draw of noise added to its weights"
    if kept == 0:
        return f"{model}: {prior}, with {noise}. It was not trained on the bound rows."
    epochs = "" if kept is None else f" for {counted(round(kept), 'epoch')}"
    return (
        f"{model}, trained{epochs} on the bound rows (the posterior), with {noise}. That training began from {prior}, "
        "and the PAC-Bayes bound allows for it."
    )


def measured_rows(estimate: Estimate) -> list[tuple[str, str, str]]:
    """Return what was measured of the best network: each claim's metric, its value, and the rows that it is on."""
    best, unit, rows = estimate.networks[estimate.best], "group" if estimate.group else "row", []
    for each in best.claims:
        where = " and ".join(f"{column} is {quoted(value)}" for column, value in (each.where or {}).items())
        metric = "clipped loss" if each.metric == "error" and estimate.clip is not None else each.metric
        value = "-" if each.value is None else short(each.value)
        rows.append((metric + (f" where {where}" if where else ""), value, rows_text(each.metric, each.rows, unit)))
    if best.test_risk is not None:
        rows.append((rows[0][0], short(best.test_risk), counted(estimate.data.test_rows, "test row")))
    return rows


def network_rows(view: StudyView, certificate: Certificate) -> list[NetworkRow]:
    rows = []
    for kind in best_first(certificate):
        network = certificate.networks[kind]
        bound, measured = rounded_up(network.bound), short(network.empirical_risk)
        tested = _test_cell(network, interval_on_test_rows(view, certificate, kind))
        rows.append(NetworkRow(kind, bound, measured, tested, f"{network.m:,}", network.method))
    return rows


def interval_on_test_rows(view: StudyView, certificate: Certificate, kind: NetworkKind) -> tuple[float, float] | None:
    """Return the 95% interval in which the test rows alone put the true risk.

    It is by Clopper and Pearson for a 0-1 loss, and otherwise by betting.
    """
    network, observed = certificate.networks[kind], view.observations.get(kind)
    if network.test_risk is None or (certificate.group and not observed):  # only then is the number of groups stored
        return None
    error = network.assessment.error
    test = (observed and observed.test) or Measurement(
        min(1.0, error.risk_of(network.test_risk)), certificate.data.test_rows
    )
    formula = holdout if certificate.clip is None and not certificate.group else betting
    mirrored = test.histogram and tuple((1 - loss, share) for loss, share in test.histogram)
    above, below = (
        formula(Evidence(risk=risk, m=test.rows, priors=1, delta=_EACH_TAIL, histogram=histogram))
        for risk, histogram in ((test.risk, test.histogram), (1 - test.risk, mirrored))
    )
    return error.value_of(1 - below), error.value_of(above)


def text_on_test_rows(view: StudyView, certificate: Certificate) -> str | None:
    """Explain how to read the test risks, and what it means where one is above its bound."""
    if not certificate.data.test_rows:
        return None
    above: dict[bool, list[str]] = {True: [], False: []}  # by whether the whole interval is
    for kind in best_first(certificate):
        network, interval = certificate.networks[kind], interval_on_test_rows(view, certificate, kind)
        if interval and (network.test_risk or 0) > network.bound:
            above[interval[0] > network.bound].append(f"'{kind}'")
    text = "The test rows play no part in a bound. In brackets is the 95% interval that they alone give."
    if names := " and ".join(above[False]):
        text += f" For {names} the test figure is above the bound, but its interval reaches below: it may be chance."
    if names := " and ".join(above[True]):
        text += (
            f" For {names} the whole interval is above the bound, which chance seldom gives: the test rows may be of "
            "another kind than the rest, or an assumption fails."
        )
    return text


def _test_cell(network: StudyResult, interval: tuple[float, float] | None) -> str:
    if network.test_risk is None:
        return "-"
    if interval is None:
        return short(network.test_risk)
    low = rounded_up(interval[0], rounding=ROUND_FLOOR) if interval[0] else "0"
    return f"{short(network.test_risk)} ({low} to {rounded_up(interval[1])})"
