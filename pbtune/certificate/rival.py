"""Opens the baseline of a given model, for `certify` and for `verify`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pbtune.adapters.baseline import baseline_column, names_a_column, options_for, with_baseline, without_columns
from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.loading import local_copy
from pbtune.adapters.model_run import ModelRun, OutputColumn, read_rows_for
from pbtune.adapters.options import Options
from pbtune.certificate.any_model import open_model, study_of
from pbtune.certificate.study_folder import StudyFolder
from pbtune.certificate.write_given import model_digest
from pbtune.common.credentials import public_form
from pbtune.data.source_rows import SourceRows
from pbtune.errors import with_error_prefix
from pbtune.store.given_certificate import Baseline


@dataclass(frozen=True)
class Rival:
    """A baseline, which is a model or the name of a column, with the rows as it takes them."""

    model: GivenModel | str
    rows: SourceRows
    study: StudyFolder[Any] | None = None

    @classmethod
    def open(
        cls,
        baseline: Any,
        subject: GivenModel | OutputColumn,
        data: Any,
        rows: SourceRows,
        options: Options,
        scratch: Path,
        *,
        allow_code: bool,
        device: str,
    ) -> "Rival":
        """Open a baseline for the `subject`, whose `rows` were read from `data`."""
        if names_a_column(baseline):
            return cls(baseline, rows)
        with with_error_prefix("--baseline"):
            local, own = local_copy(baseline, scratch / "baseline"), options_for(options)
            model = open_model(local, own, network="best", weights=None, allow_code=allow_code, device=device)
            if local is not baseline:  # the copy is gone afterwards
                origin = model.origin.model_copy(update={"name": public_form(baseline), "source": None})
                model = replace(model, origin=origin)
            (folder := scratch / "baselines-rows").mkdir()
            return cls(model, without_columns(read_rows_for(model, data, own, None, folder), subject), study_of(local))

    def compare(self, run: ModelRun, options: Options) -> tuple[ModelRun, Baseline]:
        """Return the subject's run with the baseline's decisions, and the record of the baseline."""
        with with_error_prefix("--baseline"):
            model = baseline_column(self.rows, self.model, run) if isinstance(self.model, str) else self.model
            compared, own = with_baseline(run, self.rows, model, options)
        digest = model_digest(model, own)
        return compared, Baseline(model=model.origin, sha256=digest, scored_class=own.reading.scored_class)
