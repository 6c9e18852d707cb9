"""Checks a bundle against itself and, where it is at hand, against the data."""

import math
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pbtune.certificate.bundle import NETWORKS, headline, terms
from pbtune.certificate.network import Bundle, CertifiedNetwork
from pbtune.certificate.rounds import draw_seed
from pbtune.certificate.statement import evidence_of
from pbtune.data.builtin import BUILTIN
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import fit
from pbtune.data.sources import is_at_hand, load_dataset
from pbtune.data.split import partition, share_of
from pbtune.errors import StorageError, VerificationError
from pbtune.gaussian.posterior import Posterior, certified_normals
from pbtune.gaussian.weights import substituted, tensor_digest
from pbtune.learning.materials import code_references
from pbtune.learning.measure import Pricing
from pbtune.store.files import read_json
from pbtune.theory.bounds import BOUNDS, holdout_method
from pbtune.usercode import is_reference

_NEAR_TIE = 1e-5  # of a row's largest logit


@dataclass(frozen=True)
class Verification:
    certificate: dict[str, Any]
    checked: list[str]
    risks_measured: bool
    why_not_measured: str | None = None


def verify(
    path: str | Path, *, data: str | Path | None = None, allow_code: bool = False, device: str = "cpu"
) -> Verification:
    """Raises VerificationError at the first thing that is wrong. `data` says where the data is now."""
    bundle = Bundle(path, sealed=False)
    try:
        _check_arithmetic(bundle)
        _check_draw(bundle)
        read_json(bundle.path / "certificate.json")  # the checksum comes last, since it cannot say what changed
    except StorageError as error:
        raise VerificationError(str(error)) from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError) as error:
        raise VerificationError(f"the certificate has a missing or impossible entry: {error}") from error
    checked = [
        "every file matches its hash",
        "K, the shares of delta and both bounds follow from the settings and the risks",
        "the drawn weights and their divergence follow from the posterior and the seed",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        dataset = _find_data(bundle, data, allow_code, Path(scratch))
        if isinstance(dataset, str):
            return Verification(bundle.certificate, checked, False, dataset)
        if dataset.fingerprint() != bundle.certificate["data"]["sha256"]:
            raise VerificationError("the data is not the data that was certified: its hash differs")
        checked.append("the data matches its hash")
        if not allow_code and any(code_references(bundle.settings(name)) for name in NETWORKS):
            return Verification(bundle.certificate, checked, False, "the model is the user's code; pass --allow-code")
        for name in NETWORKS:
            _check_risks(bundle, CertifiedNetwork(bundle, name, allow_code=allow_code, device=device), dataset)
    checked.append("the preprocessing comes from the prior rows, and the risks were measured again")
    return Verification(bundle.certificate, checked, True)


def _expect(what: str, stated: Any, computed: Any, slack: float = 0.0) -> None:
    numbers = isinstance(computed, float) and type(stated) in (int, float)
    if not (math.isclose(stated, computed, rel_tol=1e-9, abs_tol=slack) if numbers else stated == computed):
        raise VerificationError(f"{what} is stated as {stated!r}, and works out as {computed!r}")


def _check_arithmetic(bundle: Bundle) -> None:
    certificate, spec = bundle.certificate, bundle.spec
    for key, value in terms(spec, pretrained=certificate["pretrained"]).items():
        if key == "assumptions":  # later versions may word them otherwise
            _expect("the number of assumptions", len(certificate[key]), len(value))
        else:
            _expect(key, certificate[key], value)
    drawn, rows = certificate["drawn"], certificate["data"]["training_rows"]
    if not (1 <= drawn["round"] <= certificate["rounds"] and drawn["draw"] in range(spec.certificate.draws)):
        raise VerificationError("drawn.round or drawn.draw is not one that the study paid for")
    paid = {
        "drawn": (spec.method, spec.ledger.draw_share(drawn["round"])),
        "holdout": (holdout_method(zero_one=spec.certified_loss.zero_one), spec.ledger.holdout_share),
    }
    for name, (method, share) in paid.items():
        network, settings = certificate[name], bundle.settings(name)
        if network["prior_epoch"] not in settings.stored_epochs:
            raise VerificationError(f"{name}.prior_epoch is not one that the study paid for")
        _expect(f"{name}.weights", network["weights"], f"{name}.safetensors")
        _expect(f"{name}.sha256", network["sha256"], certificate["files"][network["weights"]])
        _expect(f"{name}.method", network["method"], method)
        _expect(f"{name}.delta", network["delta"], share)
        _expect(f"{name}.split", network["split"], settings.split)
        _expect(f"{name}.m", network["m"], rows - share_of(settings.split, rows))
        _expect(
            f"{name}.bound",
            network["bound"],
            BOUNDS[method](evidence_of(certificate, name)) * spec.certified_loss.clip,
        )
    for key, value in headline(spec, certificate).items():
        _expect(key, certificate[key], value)


def _check_draw(bundle: Bundle) -> None:
    drawn, spec = bundle.certificate["drawn"], bundle.spec
    (gaussian, note), (weights, _) = bundle.tensors("drawn-gaussian"), bundle.tensors("drawn")
    posterior = Posterior(gaussian["v"], float(gaussian["sigma"]), gaussian["w"], gaussian["s"])
    _expect("sigma", posterior.sigma, math.sqrt(bundle.settings("drawn").variance))
    _expect("drawn.posterior", drawn["posterior"], posterior.digest())
    _expect("drawn.seed", drawn["seed"], draw_seed(spec.seed, drawn["round"], posterior.digest(), drawn["draw"]))
    _expect("drawn.prior", drawn["prior"], tensor_digest(substituted(weights, note["parameters"], posterior.v)))
    normals = certified_normals(drawn["seed"], len(posterior.w))
    for name, expected in substituted(weights, note["parameters"], posterior.weights_at(normals)).items():
        # Another machine's inverse normal may round the last bit otherwise.
        if not torch.allclose(weights[name], expected, rtol=2e-7, atol=0, equal_nan=True):
            raise VerificationError(f"the weights of {name} are not the draw that the seed gives")
    pricing = Pricing(posterior, drawn["m"], spec.priors, drawn["delta"])
    evidence = pricing.evidence(spec.method, 0.0, pricing.log_ratio(normals))
    _expect("drawn.alpha", drawn.get("alpha", 2.0), evidence.alpha)
    _expect("drawn.divergence", drawn["divergence"], evidence.divergence, slack=1e-9)


def _find_data(bundle: Bundle, given: str | Path | None, allow_code: bool, scratch: Path) -> Dataset | str:
    """The data, or the reason why it is not at hand."""
    settings, base = bundle.spec.data, (bundle.path / bundle.certificate["data"]["base"]).resolve()
    if given is not None:
        place = str(given) if is_reference(str(given)) else str(Path(given).expanduser().resolve())
        settings = replace(settings, root=place) if settings.source in BUILTIN else replace(settings, source=place)
        if isinstance(settings.test, str) and (beside := Path(place).with_name(Path(settings.test).name)).exists():
            settings = replace(settings, test=str(beside))
    if is_reference(settings.source) and not allow_code:
        return "the data comes from the user's code; pass --allow-code"
    if given is None and not is_at_hand(settings, base):
        return f"{settings.source} is not at hand; say where it is with --data"
    return load_dataset(settings, base, scratch, regression=bundle.spec.loss is not None, download=False)


def _check_risks(bundle: Bundle, certified: CertifiedNetwork, dataset: Dataset) -> None:
    spec, name, network = bundle.spec, certified.name, certified._network
    stated, rows, loss = (
        bundle.certificate[name],
        partition(dataset, spec.seed, spec.data.test),
        spec.certified_loss,
    )
    _expect("data.training_rows", bundle.certificate["data"]["training_rows"], len(rows.training))
    bound_rows = rows.bound_rows(stated["split"])
    if not np.array_equal(bundle.tensors(f"{name}-rows")[0]["bound"].numpy(), bound_rows):
        raise VerificationError(f"{name}-rows.safetensors does not list the bound rows that the seed gives")
    refitted = fit(dataset, rows, stated["split"], standardize=spec.data.standardize)
    if not _alike(asdict(network.preprocessing), asdict(refitted)):
        raise VerificationError(f"the preprocessing in {name}.json is not what the prior rows give")
    for key, positions in (("empirical_risk", bound_rows), ("test_risk", rows.test)):
        if not len(positions):
            _expect(f"{name}.{key}", stated[key], None)
            continue
        outputs = torch.cat([part.cpu() for part in certified._outputs(dataset.inputs, positions)])
        losses = loss.per_row(network.predictions(outputs), torch.from_numpy(dataset.targets[positions]))
        measured = loss.unit_risk(losses) * loss.clip
        slack = _near_ties(outputs) / len(positions) if loss.zero_one else 1e-5 * measured
        _expect(f"{name}.{key}", stated[key], measured, slack * (1 + 1e-9))


def _near_ties(logits: torch.Tensor) -> int:
    """Rows that another device may decide otherwise. An exact tie is decided alike everywhere."""
    first, second = logits.topk(2).values.unbind(1)
    return int(((first > second) & (first - second <= _NEAR_TIE * logits.abs().amax(1))).sum())


def _alike(stored: Any, refitted: Any) -> bool:
    """Equal, but for the last digits of sums that another machine takes in another order."""
    if isinstance(refitted, dict):
        return stored.keys() == refitted.keys() and all(
            stored[key] == value if key == "codes" else _alike(stored[key], value) for key, value in refitted.items()
        )
    if isinstance(refitted, list | tuple):
        return len(stored) == len(refitted) and all(map(_alike, stored, refitted))
    return math.isclose(stored, refitted, rel_tol=1e-9) if isinstance(refitted, float) else bool(stored == refitted)
