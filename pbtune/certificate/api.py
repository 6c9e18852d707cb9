"""Verifies and loads a certificate folder, whether a study or `certify` wrote it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbtune.certificate.archive import is_archive
from pbtune.certificate.folder import Verification, find_folder, holds_given_model
from pbtune.certificate.gates import gate_failures, parse_requirements
from pbtune.errors import InputError, VerificationError

if TYPE_CHECKING:
    from pbtune.certificate.certified_network import CertifiedNetwork
    from pbtune.certificate.given_network import GivenNetwork


def verify(
    path: str | Path,
    *,
    data: Any = None,
    model: Any = None,
    weights: str | Path | None = None,
    allow_code: bool = False,
    device: str = "cpu",
    strict: bool = False,
    require: str | Sequence[str] = (),
) -> Verification:
    """Checks a certificate's hashes, arithmetic and draw, and measures its risks again if the data is at hand.

    Args:
        path: A certificate folder, its zip, or its study's folder.
        data: Where the data is now, if it has moved. For a folder of `certify`, also a DataFrame or arrays.
        model, weights: For a folder of `certify` that holds no model: the model, as `certify` takes it.
        allow_code: Whether to run the user's model or data code that the certificate names.
        device: A torch device, such as `cuda`.
        strict: Whether it is an error if the risks cannot be measured again. Otherwise the result says so.
        require: What must be certified of the best network, such as `error<=0.15`. It implies `strict`.

    Returns:
        What was checked. It raises VerificationError at the first thing that is wrong.

    Example:
        >>> print(pbtune.verify("runs/churn/certificate", strict=True, require="error<=0.15"))
    """
    requirements = parse_requirements(require)
    if holds_given_model(store := find_folder(path)):
        from pbtune.certificate.verify_given import verify_given

        result = verify_given(store, data=data, model=model, weights=weights, allow_code=allow_code, device=device)
    elif model is not None or weights is not None:
        raise InputError("a study's certificate holds its own networks; remove --model and --weights")
    else:
        from pbtune.certificate.verify import verify as verify_study

        result = verify_study(path, data=data, allow_code=allow_code, device=device)
    if is_archive(path):
        whole = "the zip's certificate folder unpacks whole (a report beside it is covered by NO check)"
        result = replace(result, checked=[whole, *result.checked])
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
) -> "CertifiedNetwork | GivenNetwork":
    """Loads a certified network, to predict with it.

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
    if holds_given_model(store := find_folder(path)):
        from pbtune.certificate.given_folder import GivenFolder
        from pbtune.certificate.given_network import GivenNetwork

        return GivenNetwork(GivenFolder(store), network, allow_code=allow_code, device=device, encoding=encoding)
    from pbtune.certificate.certified_network import load as load_study

    return load_study(path, network, allow_code=allow_code, device=device, encoding=encoding)
