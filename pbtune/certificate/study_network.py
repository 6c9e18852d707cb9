"""One network of a study's certificate folder as a given model."""

import numpy as np

from pbtune.adapters.given_model import GivenModel
from pbtune.certificate.certified_network import build_certified, raw_outputs, reading_schema
from pbtune.certificate.folder import Bundle
from pbtune.data.source_rows import SourceRows
from pbtune.errors import VerificationError
from pbtune.store import layout
from pbtune.store.given_certificate import FixedThreshold, ModelOrigin

CARRIED_STUDY = "model"


def from_study(bundle: Bundle, network: str, *, allow_code: bool, device: str) -> GivenModel:
    """It reads rows and decides as `pbtune predict` does. The whole folder is copied, as it is checked whole."""
    kind = bundle.kind_of(network)
    built = build_certified(bundle, kind, allow_code=allow_code, device=device)
    schema, rule = bundle.input_schema(kind), bundle.terms.claims.rule
    threshold, fixed = bundle.certificate.networks[kind].threshold, None
    if (threshold is None) != (rule is None):
        raise VerificationError(f"{kind}.threshold does not fit the claims in {bundle.path}")
    if threshold is not None and rule is not None and schema.classes is not None:
        fixed = FixedThreshold(
            value=threshold, positive=None if rule.positive is None else schema.classes[rule.positive]
        )
    reading = reading_schema(bundle, kind)

    def take(rows: SourceRows) -> np.ndarray:
        if rows.array is None:
            rows.positions([column.name for column in schema.columns])  # refuses the target as an input
        return rows.by_schema(reading)

    names = (*bundle.certificate.files, layout.CERTIFICATE)
    return GivenModel(
        origin=ModelOrigin(kind="study", name=bundle.certificate.name, hashed="files", network=kind),
        sha256=bundle.certificate.files[layout.tensor_file(kind)],
        take=take,
        call=lambda rows: np.concatenate(list(raw_outputs(built, rows, np.arange(len(rows))))),
        gives="numbers" if schema.classes is None else "logit",
        classes=schema.classes,
        schema=schema,
        reading_schema=reading,
        threshold=fixed,
        files={f"{CARRIED_STUDY}/{name}": (bundle.path / name).read_bytes() for name in names},
        weights=f"{CARRIED_STUDY}/{layout.tensor_file(kind)}",
    )
