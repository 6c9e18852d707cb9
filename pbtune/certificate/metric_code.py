"""A user's own metrics, and the copies of them that a certificate folder holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pbtune.certificate.private_paths import ShortNames
from pbtune.certification.claims import Claim
from pbtune.certification.user_metric import FunctionLoader
from pbtune.common.usercode import UserCallable, frozen_callable, frozen_code, is_reference
from pbtune.errors import as_setting_error
from pbtune.store.code_files import source_files


def own_metrics(claims: Sequence[Claim]) -> list[str]:
    return list(dict.fromkeys(each.metric for each in claims if is_reference(each.metric)))


def copies_of_metrics(claims: Sequence[Claim], base: Path) -> dict[str, bytes]:
    """Return each file that the metrics need, by its name in the folder. Finding them runs their code."""
    files: dict[str, bytes] = {}
    for reference in own_metrics(claims):
        with as_setting_error("claims.metric", reference):
            function = UserCallable(reference, base)
        found = source_files(function, function.root) if function.root else {}
        files |= {f"{frozen_code(reference)}/{place.as_posix()}": path.read_bytes() for place, path in found.items()}
    return files


def with_short_names(claims: Sequence[Claim], files: dict[str, bytes]) -> tuple[tuple[Claim, ...], dict[str, bytes]]:
    """Return the claims and the copies of their metrics as the folder has them, without the user's folders."""
    names = ShortNames(own_metrics(claims))
    renamed = tuple(replace(each, metric=names.applied_to(each.metric)) for each in claims)
    return renamed, {names.place_of(name): content for name, content in files.items()}


def metric_loader(folder: Path) -> FunctionLoader:
    """Return a function that loads metrics from their copies below `folder`."""
    return lambda reference: frozen_callable(reference, folder).call_in_a_loop
