"""Assembles the certificate folder, which stands alone, from the best networks of all rounds."""

from collections.abc import Callable
from pathlib import Path

from pbtune import __version__
from pbtune.certificate.current import intact_result, narrowed
from pbtune.certificate.entries import assumptions, backbone_files, declarations, headline
from pbtune.certificate.environment import modules_of
from pbtune.certificate.mlmodel import ServedInputs, model_files
from pbtune.certificate.private_paths import ShortNames, without_private_paths
from pbtune.certificate.result_warnings import result_warnings, without_refuted_bound
from pbtune.certification.claim_set import Vocabulary
from pbtune.certification.statements import NetworkKind
from pbtune.common.hashing import file_digest
from pbtune.config.document import to_yaml
from pbtune.config.spec import Spec, read_spec
from pbtune.errors import DamagedFileError, StorageError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import (
    Certificate,
    CertifiedData,
    NetworkDescription,
    Round,
    StudyNetworks,
    StudyResult,
)
from pbtune.store.codec import content_of
from pbtune.store.disk import staging
from pbtune.store.estimates import Estimate, MeasuredNetwork
from pbtune.store.locations import open_storage
from pbtune.store.records import DataSummary, StudyState
from pbtune.store.study_store import StudyStore
from pbtune.store.tensors import copy_tensors


def write_folder(store: StudyStore, spec: Spec) -> None:
    """Write a study's folder of networks, with its certificate or its estimate, and replace any earlier one whole."""
    rounds = [record for record in store.rounds() if record.results]
    names = ShortNames(store.settings(), [each.params for record in rounds for each in (record.drawn, record.holdout)])
    with staging(store.storage.local_root()) as staged:
        target = ArtifactStore(open_storage(staged))
        best = {
            kind.value: _copy_best_network(store, rounds, kind, target, names)
            for kind in (NetworkKind.DRAWN, NetworkKind.HOLDOUT)
        }
        for name, expected in store.manifest.files.items():
            if name.startswith(f"{layout.CODE}/") or name in backbone_files(spec, best.values()):
                place = names.place_of(name)
                target.storage.write(place, _content(store, name))
                if file_digest(staged / place) != expected:
                    raise DamagedFileError(store.describe(name), "it has changed since the study began")
        settings = without_private_paths(store.settings(), names)
        target.storage.write(layout.SETTINGS, to_yaml(settings).encode())
        results = StudyNetworks.model_validate({kind: _renamed(each, names) for kind, each in best.items()})
        if spec.standing.certified:
            certificate = _certificate(store, spec, rounds[-1], results)
            for name, content in _mlflow_files(store, read_spec(settings), certificate, staged).items():
                target.storage.write(name, content)
            target.write(layout.CERTIFICATE, certificate.model_copy(update={"files": _hashes(staged)}))
        else:
            target.write(layout.ESTIMATE, _estimate(store, spec, rounds[-1], results, _hashes(staged)))
        store.storage.publish(staged, store.result_folder)
    store.update_progress(certified_rounds=rounds[-1].round)


def restore_folder(store: StudyStore, spec: Spec, notify: Callable[[str], None]) -> Certificate | Estimate | None:
    """Return the study's result, whose folder is first written again if it is damaged. That needs no data."""
    try:
        return intact_result(store)
    except DamagedFileError as error:
        notify(f"{error.path} is damaged ({error.reason}). Writing it again from the study's rounds.")
    closed, progress = [record for record in store.rounds() if record.results], store.progress()
    due = sum(record.finished for record in store.trials()) if progress.state is StudyState.COMPLETE else 0
    if len(closed) < max(1, progress.certified_rounds) or closed[-1].trials < due:
        raise StorageError(f"{store.describe(layout.ROUNDS)} lacks a round that was certified; restore it from a copy")
    store.storage.remove(layout.FIGURES)
    write_folder(store, spec)
    return store.result()


def _copy_best_network(
    store: StudyStore, rounds: list[Round], kind: NetworkKind, target: ArtifactStore, names: ShortNames
) -> StudyResult:
    results = {record.round: record.results.networks[kind] for record in rounds if record.results}
    number = min(results, key=lambda each: results[each].assessment.score)
    folder, weights = ArtifactStore(store.storage.below(layout.round_folder(number))), layout.tensor_file(kind)
    parts = {name for name in folder.storage.children("") if name.startswith(f"{kind}-")}
    parts |= {layout.tensor_file(kind, part) for part in ("rows", *["gaussian"] * (kind is NetworkKind.DRAWN))}
    # Reading checks a file's own checksum: damage must not get a fresh hash and replace a good certificate.
    for name in (weights, *parts):
        copy_tensors(store, f"{layout.round_folder(number)}/{name}", target, name)
    if (description := folder.read(NetworkDescription, layout.description_file(kind))) is None:
        raise DamagedFileError(folder.describe(layout.description_file(kind)), "it is missing")
    prior = names.applied_to(description.prior)
    target.write(layout.description_file(kind), description.model_copy(update={"prior": prior}))
    sha256 = file_digest(target.storage.local_root() / weights)
    return results[number].model_copy(update={"weights": weights, "sha256": sha256})


def _content(source: ArtifactStore, name: str) -> bytes:
    if (content := source.storage.read(name)) is None:
        raise DamagedFileError(source.describe(name), "it is missing")
    return content


def _renamed(result: StudyResult, names: ShortNames) -> StudyResult:
    return result.model_validate(names.applied_to(content_of(result)))


def _certificate(store: StudyStore, spec: Spec, last: Round, results: StudyNetworks) -> Certificate:
    """Return the certificate, but for the hashes of its files."""
    manifest = store.manifest
    assumed, winner = assumptions(spec, pretrained=manifest.pretrained), store.trial(results.drawn.trial)
    vocabulary = Vocabulary(classes=manifest.data.row_schema.classes, subgroups=manifest.data.subgroups)
    certificate = Certificate(
        **dict(headline(spec, results)),
        **dict(declarations(spec, vocabulary)),
        **dict(results),
        pretrained=manifest.pretrained,
        rounds=last.round,
        trials=last.trials,
        data=_data_of(store),
        population=manifest.population,
        assumptions=[each.text for each in assumed],
        assumption_ids=[each.id for each in assumed],
        pbtune=__version__,
        files={},
    )
    certificate = narrowed(certificate, store.progress().later_population)
    warnings = [*manifest.warnings, *store.progress().later_warnings, *(winner.warnings if winner else [])]
    certificate = certificate.with_warnings(warnings + result_warnings(certificate, manifest.data.baseline))
    return without_refuted_bound(certificate)


def _estimate(store: StudyStore, spec: Spec, last: Round, results: StudyNetworks, files: dict[str, str]) -> Estimate:
    best = results.best_kind()
    return Estimate(
        name=spec.name,
        best=best,
        estimate=results.networks[best].empirical_risk,
        loss=spec.certified_loss.name,
        clip=spec.task.clip,
        group=spec.data.group_name,
        subgroups=store.manifest.data.subgroups,
        drawn=MeasuredNetwork.of(results.drawn),
        holdout=MeasuredNetwork.of(results.holdout),
        rounds=last.round,
        trials=last.trials,
        data=_data_of(store),
        caveats=store.manifest.warnings,
        pbtune=__version__,
        files=files,
    )


def _data_of(store: StudyStore) -> CertifiedData:
    return CertifiedData(**store.manifest.data.model_dump(include=set(DataSummary.model_fields)))


def _mlflow_files(store: StudyStore, spec: Spec, certificate: Certificate, folder: Path) -> dict[str, bytes]:
    networks = [spec.settings_at(each.params)[0] for each in certificate.networks.values()]
    code = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.py")}
    schema = store.manifest.data.row_schema
    return model_files(certificate, ServedInputs.of(schema), modules_of(networks, code), schema.label_type)


def _hashes(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): file_digest(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }
