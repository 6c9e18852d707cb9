"""The model that a given model's certificate folder holds, loaded to predict with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pbtune.adapters.label_names import label_texts
from pbtune.adapters.output_reading import Decider
from pbtune.certificate.given_folder import GivenFolder
from pbtune.certificate.predictor import Predictor
from pbtune.certificate.wording import model_text
from pbtune.certification.decisions import decide, labels_of
from pbtune.certification.statements import NetworkKind
from pbtune.data.conform import as_array, as_frame
from pbtune.data.source_rows import read_table, read_unlabelled
from pbtune.data.sources import read_inputs
from pbtune.data.tables.grid import Request
from pbtune.errors import InputError, VerificationError


class GivenNetwork(Predictor):
    """Decides as `certify` measured it."""

    def __init__(
        self, folder: GivenFolder, network: str, *, allow_code: bool, device: str, encoding: str | None = None
    ) -> None:
        stated = self._stated = folder.certificate
        settings = folder.options.settings
        self._settings = replace(settings, encoding=encoding or settings.encoding)
        if network not in ("best", NetworkKind.GIVEN):
            raise InputError(f"this folder certifies one model: the network must be best or given, not {network!r}")
        if (model := folder.carried_model(allow_code=allow_code, device=device)) is None:
            raise InputError(
                f"{folder.path} holds no model, only the certificate of {model_text(stated)}; predict with that "
                "model itself, and decide as `pbtune verify` says"
            )
        self._model, self._rule, self._decider = model, folder.claims.rule, Decider(stated.outputs, stated.classes)
        if (stated.given.threshold is None) != (self._rule is None):
            raise VerificationError(f"given.threshold does not fit the claims in {folder.path}")
        super().__init__(stated, NetworkKind.GIVEN, stated.classes, folder.path)
        if (fixed := stated.outputs.fixed_threshold) and self._rule is None:
            self.threshold = fixed.value

    def predict_columns(self, inputs: Any, *, probabilities: bool = False) -> dict[str, np.ndarray]:
        reading = self._stated.outputs
        if probabilities and reading.kind in ("labels", "numbers"):
            raise InputError(f"this model was certified by the {reading.kind} that it gives, not by probabilities")
        rows, files = self._read(inputs)
        outputs = self._model.outputs(rows)
        if reading.kind == "labels":  # a label that the certified rows lacked is the model's answer all the same
            labels = np.array([text or None for text in label_texts(outputs, reading.stated_classes)], dtype=object)
        found = self._decider.predictions(outputs, self._rule).found
        decided = labels_of(decide(found, self._rule, self._stated.given.threshold), self.classes)
        columns = {"prediction": np.where(found.values < 0, labels, decided) if reading.kind == "labels" else decided}
        if probabilities:
            scores = self._decider.by_class(outputs)
            chances = scores if reading.kind == "probability" else softmax(scores, axis=1)
            columns |= {f"probability_{label}": each for label, each in zip(self.classes or (), chances.T, strict=True)}
        return columns | ({"file": np.array(files, dtype=object)} if files else {})

    def _read(self, inputs: Any) -> tuple[Any, list[str] | None]:
        data = self._stated.data
        if (schema := self._model.reading_schema) is not None:
            return read_inputs(inputs, replace(schema, dialect=data.dialect or schema.dialect), self._settings)
        inputs = Path(inputs).expanduser() if isinstance(inputs, str | Path) else inputs
        inputs = inputs if (frame := as_frame(inputs, data.inputs or ())) is None else frame
        if not isinstance(inputs, Path | pd.DataFrame):
            return self._model.take(read_unlabelled(as_array(inputs, "the input"))), None
        if isinstance(inputs, Path) and inputs.suffix.lower() in (".npy", ".npz"):
            return self._model.take(read_unlabelled(inputs)), None
        request = Request(names=data.inputs or (), settings_are_hints=True, keeps_empty_rows=True, dialect=data.dialect)
        # A model that takes one array gets the certified columns, in their order, whatever the table's.
        return self._model.take(replace(read_table(inputs, self._settings, request), order=data.inputs)), None
