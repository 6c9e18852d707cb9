"""Opens, verifies and loads a certificate folder, whether a study or `certify` wrote it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.adapters.mlflow_model import download_model, is_address
from pbtune.certificate.archive import is_archive
from pbtune.certificate.certified_network import CertifiedNetwork
from pbtune.certificate.folder import CertificateFolder, find_estimate, find_folder, holds_given_model
from pbtune.certificate.gates import gate_failures, parse_requirements
from pbtune.certificate.given_folder import GivenCertificateFolder
from pbtune.certificate.study_folder import StudyCertificateFolder, open_study_folder
from pbtune.certificate.verify import Sources, Verification, Verifier, as_verification_error
from pbtune.certificate.verify_given import GivenVerifier
from pbtune.common.credentials import public_form
from pbtune.errors import InputError, VerificationError
from pbtune.store import layout
from pbtune.store.disk import scratch_folder


def open_folder(location: str | Path) -> CertificateFolder[Any]:
    """Open a certificate folder of either kind, and check its files against their hashes."""
    if holds_given_model(find_folder(location)):
        return GivenCertificateFolder(location)
    return StudyCertificateFolder(location)


def verify(
    path: str | Path,
    *,
    data: Any = None,
    model: Any = None,
    weights: str | Path | None = None,
    baseline: Any = None,
    allow_code: bool = False,
    device: str = "cpu",
    strict: bool = False,
    require: str | Sequence[str] = (),
    tracking_uri: str | None = None,
) -> Verification:
    """Check a certificate's hashes, arithmetic and draw, and measure its risks again if the data is at hand.

    Args:
        path: A certificate folder, its zip, or its study's folder; or the address of a registered one, as in
            `models:/churn/3` or `models:/churn@champion`.
        data: Where the data is now, if it has moved. For a folder of `certify`, also a DataFrame or arrays.
        model, weights: For a folder of `certify` that holds no model: the model, as `certify` takes it.
        baseline: The model that it was compared with, if that has moved or was given from Python.
        allow_code: Whether to run the user's model or data code that the certificate names.
        device: A torch device, such as `cuda`.
        strict: Whether it is an error if the risks cannot be measured again. Otherwise the result says so.
        require: What must be certified of the best network, such as `error<=0.15`. It implies `strict`.
        tracking_uri: The MLflow that holds a registered one. Default: MLflow's own, then that of the workspace `runs`.

    Returns:
        What was checked. It raises VerificationError at the first thing that is wrong.

    Example:
        >>> print(pbtune.verify("runs/churn/certificate", strict=True, require="error<=0.15"))
    """
    requirements = parse_requirements(require)
    sources = Sources(data=data, model=model, weights=weights, baseline=baseline, allow_code=allow_code, device=device)
    if is_address(path):
        result = _verify_registered(str(path), tracking_uri, sources)
    elif tracking_uri is None:
        result = _verify_folder(path, sources)
    else:
        raise InputError(f"--tracking-uri is for an address such as models:/NAME/1, and {path} is none; remove it")
    if failures := gate_failures(result, requirements, strict=strict or bool(requirements)):
        raise VerificationError("\n".join(failures))
    return result


def load(
    path: str | Path,
    network: str = "best",
    *,
    allow_code: bool = False,
    device: str = "cpu",
    encoding: str | None = None,
) -> CertifiedNetwork:
    """Load a network to predict with: a certified one, or that of a study which ended with an estimate.

    Args:
        path: A certificate folder, its zip, or its study's folder. One that `certify` wrote must hold its model.
        network: `drawn`, `holdout`, or the `best` of the two.
        allow_code: Whether to run the folder's copy of a user's model. Built-in models need none.
        device: A torch device, such as `cuda`.
        encoding: That of text files to predict on, where they are not UTF-8. Default: the certified table's.

    Returns:
        The network, with its preprocessing.

    Example:
        >>> network = pbtune.load("runs/churn")
        >>> network.bound, network.predict(table)
    """
    folder = open_study_folder(path) if find_estimate(path) else open_folder(path)
    return CertifiedNetwork(folder, network, allow_code=allow_code, device=device, encoding=encoding)


def _verify_registered(address: str, tracking_uri: str | None, sources: Sources) -> Verification:
    """Verify the files that MLflow hands out under an address, which are those that it would serve."""
    with scratch_folder() as scratch:
        copy = download_model(address, scratch, tracking_uri)
        if not (copy / layout.CERTIFICATE).is_file():
            raise InputError(
                f"{public_form(address)} holds no {layout.CERTIFICATE}. If `pbtune certify` took that model, verify "
                "the folder that it wrote, and give the address as --model"
            )
        result = _verify_folder(copy, sources)
    return replace(
        result, checked=[f"the files are those that MLflow holds as {public_form(address)}", *result.checked]
    )


def _verify_folder(path: str | Path, sources: Sources) -> Verification:
    store = find_folder(path)
    is_given = holds_given_model(store)
    if not is_given and (sources.model is not None or sources.weights is not None):
        raise InputError("a study's certificate holds its own networks; remove --model and --weights")
    with as_verification_error(store):
        verifier = _verifier_of(path, sources, is_given=is_given)
        verifier.check_arithmetic()
    result = verifier.against_data()
    if not is_archive(path):
        return result
    whole = "the zip's certificate folder unpacks whole (a report beside it is covered by NO check)"
    return replace(result, checked=[whole, *result.checked])


def _verifier_of(path: str | Path, sources: Sources, *, is_given: bool) -> Verifier[Any]:
    if is_given:
        return GivenVerifier(GivenCertificateFolder(path, checked=False), sources)
    from pbtune.certificate.verify_study import StudyVerifier  # it loads torch

    return StudyVerifier(StudyCertificateFolder(path, checked=False), sources)
