"""Predicts with the network of any certificate folder. This is what `load` returns."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import softmax

from pbtune.adapters.label_names import label_texts
from pbtune.adapters.output_reading import Decider
from pbtune.certificate.current import current_of_folder
from pbtune.certificate.folder import CertificateFolder, ModelFolder
from pbtune.certificate.wording import bound_paragraphs, estimate_text, headline_text
from pbtune.certification.decisions import answer
from pbtune.data.labels import typed_labels
from pbtune.errors import InputError
from pbtune.store.codec import content_of
from pbtune.store.given_certificate import GivenCertificate


class CertifiedNetwork:
    """Takes raw input, as the certified data had it, and gives predictions that the certificate covers.

    It prints as its bound in words, with the warnings.

    Attributes:
        name: `drawn`, `holdout` or `given`.
        bound: The certified bound on its error, or on a regression's clipped loss. None if its study has only an
            estimate, and `certificate` is then None too.
        estimate: That error or loss, as it was measured on the bound rows.
        statement: That bound in words.
        warnings: What a reader of that bound must know.
        requirement_met: Whether the requirement is certified; None if there is none.
        classes: A classifier's labels, in the order of its outputs, and in the type that the target had.
        threshold: The score at which it decides, or abstains, or takes a class into its set; None if there is none.
            In a study it is a log-odds. For a regression it is half the width of the prediction interval.
        certificate: The content of certificate.json.
        path: The certificate folder.
        source_study: The name of the study that it came from, if that is known.
    """

    def __init__(
        self, folder: ModelFolder[Any], network: str, *, allow_code: bool, device: str, encoding: str | None
    ) -> None:
        kind = folder.kind_of(network)
        self._claims = folder.claims
        self._chosen_threshold = folder.threshold_of(kind)
        self._runner = folder.runner(kind, allow_code=allow_code, device=device, encoding=encoding)
        self._decider = Decider(folder.reading, folder.claims.vocabulary.classes)

        self.name = kind.value
        self._spelt = self._decider.classes
        self._probability_columns = [f"probability_{label}" for label in self._spelt or ()]
        self.classes = self._spelt and typed_labels(self._spelt, folder.label_type)
        self.threshold = self._chosen_threshold
        if self.threshold is None and (fixed := folder.reading.fixed_threshold):
            self.threshold = fixed.value
        self.path = folder.path
        self.estimate: float = folder.record.networks[kind].empirical_risk
        self.source_study: str | None = folder.record.name
        self.bound: float | None = None
        self.requirement_met: bool | None = None
        self.certificate: dict[str, Any] | None = None
        if not isinstance(folder, CertificateFolder):
            self.statement = estimate_text(folder.record, kind)
            self.warnings = [each.text for each in folder.record.caveats]
            return
        stated = current_of_folder(folder)
        self.bound = stated.networks[kind].bound
        self.statement = headline_text(stated, kind)
        self.warnings = list(stated.warnings)
        self.requirement_met = stated.networks[kind].assessment.met
        self.certificate = content_of(stated)
        if isinstance(stated, GivenCertificate):
            self.source_study = stated.model.study or (stated.overlap.study if stated.overlap else None)

    def __str__(self) -> str:
        return "\n".join(bound_paragraphs(self.statement, self.warnings))

    @property
    def module(self) -> Any:
        """Return the torch module of a study's network, or None in a folder of `certify`.

        It takes rows after preprocessing and any fixed map, and knows no threshold.
        """
        return self._runner.module

    def predict(self, inputs: Any) -> np.ndarray:
        """Predict as the network was certified.

        Args:
            inputs: Raw rows: a path, a DataFrame, records, a dict of columns, an array, PIL images or a torch
                Dataset. If the study read a Dataset, they must have passed through its transform.

        Returns:
            For each row, a number, or a label in the type that the target had. A label is None where the network
            abstains, or where its output is not finite.

        Example:
            >>> pbtune.load("runs/churn").predict("new_customers.csv")
        """
        return self.predict_columns(from_records(inputs))["prediction"]

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Give a classifier's probabilities. They are not certified, nor calibrated.

        Args:
            inputs: As for `predict`. With a threshold, the prediction need not be the likeliest class.

        Returns:
            A row for each input, and a column for each of `classes`. Where an output is not finite, the row is NaN.

        Example:
            >>> pandas.DataFrame(network.predict_proba(table), columns=network.classes)
        """
        columns = self.predict_columns(from_records(inputs), probabilities=True)
        return np.column_stack([columns[name] for name in self._probability_columns])

    def predict_columns(self, inputs: Any, *, probabilities: bool = False) -> dict[str, np.ndarray]:
        """Return the columns that `pbtune predict` writes.

        They are `prediction`; under a requirement on coverage `set`, or `lower` and `upper`; `probability_LABEL` if
        that is asked for; and `file` for images.
        """
        pieces = list(self.predict_pieces(inputs, probabilities=probabilities))
        return {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}

    def predict_pieces(
        self, inputs: Any, *, probabilities: bool = False, as_spelt: bool = False
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield the columns of `predict_columns` in pieces, so that a large file of a table is never held whole.

        With `as_spelt`, a prediction is the label's text in the training data.
        """
        if probabilities and self.classes is None:
            raise InputError("this network predicts a number, so it has no probabilities")
        if probabilities and self._decider.reading.kind == "labels":
            raise InputError("this model was certified by the labels that it gives, not by probabilities")
        for rows, files in self._runner.read(inputs):
            yield self._columns(rows, files, probabilities, self._spelt if as_spelt else self.classes)

    def _columns(
        self, rows: Any, files: list[str] | None, probabilities: bool, labels: tuple[Any, ...] | None
    ) -> dict[str, np.ndarray]:
        batches = [self._answers(outputs, labels, probabilities) for outputs in self._runner.outputs(rows)]
        if not batches:
            names = self._probability_columns if probabilities else []
            return {"prediction": np.zeros(0, object if labels else float)} | dict.fromkeys(names, np.zeros(0))
        columns = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        if (
            labels
            and not isinstance(labels[0], str)
            and all(isinstance(each, int | float) for each in columns["prediction"])
        ):
            columns["prediction"] = columns["prediction"].astype(type(labels[0]))
        return columns | ({"file": np.array(files, dtype=object)} if files else {})

    def _answers(
        self, outputs: np.ndarray, labels: tuple[Any, ...] | None, probabilities: bool
    ) -> dict[str, np.ndarray]:
        reading, rule = self._decider.reading, self._claims.rule
        found = self._decider.predictions(outputs, rule).found
        answers = answer(found, rule, self._chosen_threshold)
        if labels is None:
            ends = dict(zip(("lower", "upper"), answers.intervals(), strict=True)) if self._claims.covers else {}
            return {"prediction": answers.decisions.astype(np.float64)} | ends
        columns = {"prediction": np.array([*labels, None, None], dtype=object)[answers.decisions]}
        if reading.kind == "labels":  # one that the certified rows lacked is the model's answer all the same
            own = np.array([text or None for text in label_texts(outputs, reading.stated_classes)], dtype=object)
            columns["prediction"] = np.where(found.values < 0, own, columns["prediction"])
        if self._claims.covers:
            sets = (list(compress(self.classes or (), row)) for row in answers.sets().tolist())
            columns["set"] = np.fromiter(sets, dtype=object)
        if probabilities:
            columns |= dict(zip(self._probability_columns, self._probabilities(outputs).T, strict=True))
        return columns

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        scores = self._decider.by_class(outputs)
        if self._decider.reading.kind == "probability":
            return scores
        return np.asarray(softmax(scores, axis=1))


def from_records(inputs: Any) -> Any:
    """Return one record, a list of them or a dict of columns as a DataFrame, and anything else as it is."""
    are_records = isinstance(inputs, list | tuple) and inputs and all(isinstance(each, Mapping) for each in inputs)
    if not are_records and not isinstance(inputs, Mapping):
        return inputs
    import pandas as pd

    try:
        if are_records:
            return pd.DataFrame(list(inputs), dtype=object)  # or a gap would round a column's long codes
        is_record = all(map(pd.api.types.is_scalar, inputs.values()))
        return pd.DataFrame([inputs] if is_record else dict(inputs))
    except ValueError as error:
        raise InputError(f"the input is no table: {error}") from error
