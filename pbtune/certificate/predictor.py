"""What `load` returns, whether a study or `certify` wrote the folder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.certificate.wording import bound_paragraphs, headline_text
from pbtune.certification.statements import NetworkKind
from pbtune.errors import InputError
from pbtune.store.certificates import BaseCertificate
from pbtune.store.codec import content_of
from pbtune.store.given_certificate import GivenCertificate


class Predictor(ABC):
    """Takes raw input, as the certified data had it, and gives predictions that the certificate covers.

    It prints as its bound in words, with the warnings.

    Attributes:
        name: `drawn`, `holdout` or `given`.
        bound: The certified bound on its error, or on a regression's clipped loss.
        statement: That bound in words.
        warnings: What a reader of that bound must know.
        requirement_met: Whether the requirement is certified; None if there is none.
        classes: A classifier's labels, in the order of its outputs.
        threshold: The score at which it decides, or abstains; None if there is none.
        certificate: The content of certificate.json.
        path: The certificate folder.
    """

    def __init__(self, stated: BaseCertificate, kind: NetworkKind, classes: tuple[str, ...] | None, path: Path) -> None:
        result = stated.networks[kind]
        self.name, self.bound, self.requirement_met = kind.value, result.bound, result.assessment.met
        self.classes, self.threshold = classes, result.threshold
        self.certificate, self.path = content_of(stated), path
        self.statement, self.warnings = headline_text(stated, kind), list(stated.warnings)
        self.source_study: str | None = stated.name
        if isinstance(stated, GivenCertificate):
            self.source_study = stated.model.study or (stated.overlap.study if stated.overlap else None)

    def __str__(self) -> str:
        return "\n".join(bound_paragraphs(self.statement, self.warnings))

    def predict(self, inputs: Any) -> np.ndarray:
        """Predicts as the network was certified.

        Args:
            inputs: Raw rows: a path, a DataFrame, records, a dict of columns, an array, PIL images or a torch
                Dataset. If the study read a Dataset, they must have passed through its transform.

        Returns:
            For each row, a label as text or a number. A label is None where the network abstains, or where its
            output is not finite.

        Example:
            >>> pbtune.load("runs/churn").predict("new_customers.csv")
        """
        return self.predict_columns(from_records(inputs))["prediction"]

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Gives a classifier's probabilities. They are not certified, nor calibrated.

        Args:
            inputs: As for `predict`. With a threshold, the prediction need not be the likeliest class.

        Returns:
            A row for each input, and a column for each of `classes`. Where an output is not finite, the row is NaN.

        Example:
            >>> pandas.DataFrame(network.predict_proba(table), columns=network.classes)
        """
        columns = self.predict_columns(from_records(inputs), probabilities=True)
        return np.column_stack([columns[f"probability_{label}"] for label in self.classes or ()])

    @abstractmethod
    def predict_columns(self, inputs: Any, *, probabilities: bool = False) -> dict[str, np.ndarray]:
        """The columns that `pbtune predict` writes: `prediction`, `probability_LABEL`, and `file` for images."""


def from_records(inputs: Any) -> Any:
    """One record, a list of them or a dict of columns as a DataFrame; anything else as it is."""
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
