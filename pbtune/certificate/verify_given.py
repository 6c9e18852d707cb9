"""The checks that only a certificate folder of `certify` needs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.adapters.baseline import without_columns
from pbtune.adapters.fixed_function import agree
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.label_names import label_texts
from pbtune.adapters.loading import local_copy
from pbtune.adapters.model_run import ModelRun, OutputColumn, read_rows_for, run_model
from pbtune.adapters.options import FEEDING, Options
from pbtune.adapters.output_reading import Decider
from pbtune.adapters.row_survey import data_digest
from pbtune.certificate.any_model import open_model
from pbtune.certificate.given_folder import GivenCertificateFolder
from pbtune.certificate.rival import Rival
from pbtune.certificate.verify import NotMeasurableError, Verifier
from pbtune.certificate.write_given import assumptions, model_digest
from pbtune.certification.checks import expect
from pbtune.certification.claim_set import Vocabulary
from pbtune.certification.decisions import Repredicted
from pbtune.certification.metrics import DIFFERENCE
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import given_budget
from pbtune.common.spelling import canonical
from pbtune.common.usercode import is_reference
from pbtune.data.settings import DataSettings
from pbtune.data.source_rows import SourceRows
from pbtune.data.sources import built_if_code
from pbtune.data.text_encoding import read_as_stored
from pbtune.errors import CodeNotAllowedError, InputError, VerificationError

_FED_OTHERWISE = (
    "the pbtune that wrote this certificate gave the model other inputs than its owner would, such as cells without "
    "their padding, or read other outputs, and the model answers otherwise to these rows as they stand. The bounds do "
    "not hold for the model by itself; certify it again"
)


class GivenVerifier(Verifier[GivenCertificateFolder]):
    """Verifies a folder of `certify`, whose model may be a column, may lie in the folder, or may lie elsewhere."""

    def check_arithmetic(self) -> None:
        stated, options = self.folder.certificate, self.folder.options
        network = stated.given
        self.require_assumptions(each.id for each in assumptions(options, stated.outputs))
        self.check_bounds(NetworkKind.GIVEN, given_budget(stated.share))
        expect("baseline", stated.baseline is not None, any(each.metric == DIFFERENCE for each in options.claims))
        expect("best", stated.best, NetworkKind.GIVEN)
        expect("bound", stated.bound, network.bound)
        expect("unclipped_bound", stated.unclipped_bound, None)
        expect("task", stated.task, options.task.name)
        expect("clip", stated.clip, options.task.clip)
        expect("group", stated.group, options.settings.group_name)
        expect("given.m", network.m, stated.data.groups if stated.group else stated.data.rows)
        expect("given.test_risk", network.test_risk, None)
        self.checked.append("the shares of delta and every bound follow from the claims and the risks")

    def measure_risks(self, scratch: Path) -> None:
        stated, options = self.folder.certificate, self.folder.options
        data = self._find_data()
        self.require_metric_code(options.claims)
        model = self._find_model(scratch / "model", options)
        # An object's pickle, or its outputs, can differ in the last bit from one process to the next.
        must_match = stated.model.hashed not in ("pickle", "outputs")
        if isinstance(model, GivenModel) and must_match and model.sha256 != stated.given.sha256:
            raise VerificationError("the model is not the one that was certified: its hash differs")
        data, baseline = built_if_code(data, allow_code=self.sources.allow_code), self._find_baseline()

        def read_and_run(settings: DataSettings) -> tuple[ModelRun, str, SourceRows]:
            rows = read_rows_for(model, data, replace(options, settings=settings), stated.data.read_as, scratch)
            rows = without_columns(rows, baseline)
            run = run_model(rows, model, options)
            return run, data_digest(rows, model, run), rows

        recorded = stated.data.dialect.encoding if stated.data.dialect else None
        try:
            run, sha256, rows = read_as_stored(
                read_and_run, options.settings, lambda found: found[1] == stated.data.sha256, recorded
            )
        except InputError as error:
            raise VerificationError(f"the data and the model cannot be those that were certified: {error}") from error
        self.check_data_hash(sha256)
        is_column = isinstance(model, OutputColumn)
        if model_digest(model, run) == stated.given.sha256:
            self.checked.append(f"the {'column' if is_column else 'model'} matches its hash")
        elif must_match:
            raise VerificationError(
                f"the column {stated.model.name!r} is not the one that was certified: its hash differs"
            )
        if baseline is not None:
            run = self._with_baseline(baseline, model, data, rows, run, scratch)
        self._check_risks(run, exactly=is_column)
        self.checked.append("the risks were measured again")
        if options.is_feeding_1 and not is_column and stated.model.kind != "study":
            self._compare_with_todays_feeding(rows, run, scratch)

    def _compare_with_todays_feeding(self, rows: SourceRows, run: ModelRun, scratch: Path) -> None:
        """Fail if a model that was certified under an earlier feeding answers otherwise under today's."""
        try:
            model = self._find_model(scratch / "today", replace(self.folder.options, feeding=FEEDING))
            assert isinstance(model, GivenModel)
            then, now = run.outputs, model.outputs(model.take(rows))[run.kept]
            if run.reading.kind == "labels":
                then, now = (np.array(label_texts(each, run.reading.stated_classes)) for each in (then, now))
        except InputError:  # it would not run, so nobody relies on it that way
            return
        if not agree(now, then, then):
            raise VerificationError(_FED_OTHERWISE)

    def _find_baseline(self) -> Any:
        """Return the baseline as `certify` takes it, or None if the certificate has none."""
        stated = self.folder.certificate.baseline
        if stated is None or stated.model.hashed == "column":
            return stated and stated.model.name
        noted = self.folder.source_paths.baseline
        if self.sources.baseline is None and not (noted and _is_at_hand(noted)):
            raise NotMeasurableError("the baseline is not at hand; say where it is with --baseline")
        return noted if self.sources.baseline is None else self.sources.baseline

    def _with_baseline(
        self, baseline: Any, model: GivenModel | OutputColumn, data: Any, rows: SourceRows, run: ModelRun, scratch: Path
    ) -> ModelRun:
        stated, options, sources = self.folder.certificate.baseline, self.folder.options, self.sources
        assert stated is not None
        try:
            rival = Rival.open(
                baseline, model, data, rows, options, scratch, allow_code=sources.allow_code, device=sources.device
            )
            compared, found = rival.compare(run, options)
        except CodeNotAllowedError:
            raise NotMeasurableError("the baseline is the user's code; pass --allow-code") from None
        except InputError as error:
            raise VerificationError(f"the baseline cannot be the one that was compared: {error}") from error
        if found.sha256 != stated.sha256 and stated.model.hashed not in ("pickle", "outputs"):
            raise VerificationError("the baseline is not the one that was compared: its hash differs")
        expect("baseline.scored_class", stated.scored_class, found.scored_class)
        return compared

    def _find_data(self) -> Any:
        if self.sources.data is not None:
            return self.sources.data
        noted = self.folder.source_paths.data
        if not noted or not Path(noted).exists():
            raise NotMeasurableError("the data is not at hand; say where it is with --data")
        return noted

    def _find_model(self, scratch: Path, options: Options) -> GivenModel | OutputColumn:
        """Open the model that the user names, or else the folder's own, or else the one at the noted path."""
        folder, sources = self.folder, self.sources
        origin, allow_code, device = folder.certificate.model, sources.allow_code, sources.device
        if origin.kind == "predictions" or origin.kind == "scores":
            if sources.model is not None:
                raise InputError("this certificate is of a column, so it has no model to compare; remove --model")
            return OutputColumn(origin.kind, origin.name)
        model, weights = local_copy(sources.model, scratch), sources.weights
        try:
            if model is None and (stored := folder.stored_model(options, allow_code=allow_code, device=device)):
                return stored
            if weights is None and isinstance(model, str | None):
                weights = folder.source_paths.weights
            if model is None:
                model = folder.source_paths.model
                if not model or not _is_at_hand(model) or not Path(weights or ".").exists():
                    raise NotMeasurableError(
                        "the model is not at hand; say where it is with --model (in Python, model=)"
                    )
            network = origin.network or "best"
            return open_model(model, options, network=network, weights=weights, allow_code=allow_code, device=device)
        except CodeNotAllowedError:
            raise NotMeasurableError("the model is the user's code; pass --allow-code") from None

    def _check_risks(self, run: ModelRun, *, exactly: bool) -> None:
        """Compare the statements with the run. With `exactly`, no rounding on another device is allowed for."""
        stated, claims = self.folder.certificate, self.folder.claims
        for key in ("kind", "scored_class", "fixed_threshold", "own_labels"):
            expect(f"outputs.{key}", getattr(stated.outputs, key), getattr(run.reading, key))
        expect("data.rows", stated.data.rows, len(run.sample))
        expect("the names of the classes and the subgroups", _names(claims.vocabulary), _names(run.vocabulary))
        again = Decider(run.reading, stated.classes).predictions(run.outputs, claims.rule)
        if exactly:
            again = Repredicted(again.found, again.found, again.found)
        self.check_statements(NetworkKind.GIVEN, again, run.sample, given_budget(stated.share))


def _is_at_hand(model: str) -> bool:
    """Tell whether a model's file exists. A reference to an installed module is taken to."""
    if not is_reference(model):
        return Path(model).exists()
    place = model.rpartition(":")[0]
    return not place.endswith(".py") or Path(place).exists()


def _names(vocabulary: Vocabulary) -> list[list[str]]:
    """Return the labels in one spelling, since a file that was saved again may have 1.0 for 1."""
    parts = (vocabulary.classes or (), [vocabulary.positive or ""], *vocabulary.subgroups.values())
    return [list(map(canonical, each)) for each in parts]
