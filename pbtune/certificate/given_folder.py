"""Opens a folder that `certify` wrote, and checks its files against their hashes."""

from dataclasses import replace
from functools import cached_property

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import SCALES, Options
from pbtune.certificate.any_model import open_model
from pbtune.certificate.folder import check_files
from pbtune.certificate.source_paths import Places, find_places
from pbtune.certificate.write_given import claim_set
from pbtune.certification.claim_set import ClaimSet, Vocabulary
from pbtune.config.sections import read_claims
from pbtune.errors import VerificationError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.given_certificate import GivenCertificate
from pbtune.theory.losses import Loss


class GivenFolder:
    """A given model's certificate folder, whose files match their hashes."""

    def __init__(self, store: ArtifactStore, *, checked: bool = True) -> None:
        certificate = store.read(GivenCertificate, layout.CERTIFICATE, checked=checked)
        assert certificate is not None
        self.certificate, self.path = certificate, store.storage.local_root("")
        check_files(self.path, certificate.files)

    @cached_property
    def places(self) -> Places:
        return find_places(self.path, self.certificate)

    @cached_property
    def options(self) -> Options:
        """Those that it was certified with."""
        stated, reading = self.certificate, self.certificate.outputs
        loss = Loss(stated.loss, stated.clip or 1.0, stated.huber_delta or 1.0)
        return Options(
            settings=replace(stated.data.settings, root=self.places.root, reader=stated.versions.get("reader", 1)),
            dialect_is_hint=stated.data.dialect_is_hint,
            loss=loss,
            claims=read_claims(stated.declared_claims, regression=not loss.zero_one),
            classes=reading.stated_classes,
            scale=reading.kind if reading.kind in SCALES and not reading.detected else None,
        )

    @cached_property
    def claims(self) -> ClaimSet:
        """A user's metric is run only if something is measured with them."""
        stated = self.certificate
        names = Vocabulary(
            classes=stated.classes, positive=stated.positive, group=stated.group, subgroups=stated.subgroups
        )
        return claim_set(self.options, names, stated.outputs, self.path)

    def carried_model(self, *, allow_code: bool, device: str) -> GivenModel | None:
        """The model, if the folder holds it."""
        stated, weights = self.certificate, self.certificate.given.weights
        if weights is None:
            return None
        if stated.files.get(weights) != stated.given.sha256:
            raise VerificationError(f"given.sha256 is not the hash of {weights}")
        place = (self.path / weights).parent if stated.model.kind == "study" else self.path / weights
        network = stated.model.network or "best"
        model = open_model(place, self.options, network=network, weights=None, allow_code=allow_code, device=device)
        if model.sha256 != stated.given.sha256:
            raise VerificationError(f"model.network is not the network in {weights}")
        return model
