"""Warns of the known faults of reader 1 that a study's own records give away."""

from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.common.caveats import AssumptionId, Caveat, WarningId
from pbtune.data import reader_1
from pbtune.data.dataset import Schema
from pbtune.data.images.class_folders import split_warnings
from pbtune.store.certificates import Certificate
from pbtune.store.records import Document


def misreadings_of(schema: Schema, settings: Document) -> list[Caveat]:
    """Warn of the faults that show in the schema. The others take the data, as `verify` and `resume` read it."""
    if settings["versions"]["reader"] != reader_1.VERSION:
        return []
    if schema.kind == "images" and not settings["data"]["source"].endswith(".npz"):
        return split_warnings({name: set() for name in schema.classes or ()})
    return reader_1.header_warnings(schema)


def has_earlier_model_code(certificate: Certificate) -> bool:
    return (
        certificate.versions.get("reader") == reader_1.VERSION and AssumptionId.MODEL_CODE in certificate.assumption_ids
    )


def noise_in_prior(folder: StudyCertificateFolder) -> list[Caveat]:
    """Warn if an earlier pbtune may have left noise in a layer that has two names.

    Without running the model's code, a layer's second name cannot be told from a tied weight, which did no harm.
    """
    if not has_earlier_model_code(folder.certificate):
        return []
    if not any(
        each.prior_epoch and folder.settings(kind).train_noise for kind, each in folder.certificate.networks.items()
    ):
        return []
    if not (names := next((each for each in folder.gaussian()[1].parameters if len(each) > 1), None)):
        return []
    text = (
        f"{names[0]!r} is also called {names[1]!r}. If one layer has both names, the pbtune that began this study left "
        "noise in that layer's weights and did not train them. The bounds are true, but the networks may be much "
        "worse than a new study's."
    )
    return [Caveat(WarningId.NOISE_IN_PRIOR, text)]
