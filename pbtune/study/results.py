"""Gives read access to a study. Heavy libraries load only with the method that needs them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbtune.certificate.archive import REPORT
from pbtune.certificate.current import current_certificate, intact_certificate, intact_result
from pbtune.common.credentials import public_form
from pbtune.common.hashing import digest
from pbtune.errors import InputError, PbtuneError
from pbtune.report.result_text import result_text
from pbtune.report.spreadsheet import trial_rows, write_csv
from pbtune.report.status import StudyStatus, status_text
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.codec import content_of
from pbtune.store.disk import staging, write_bytes
from pbtune.store.locations import is_bucket
from pbtune.store.records import StudyState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import checked_uri, mlflow_is_installed
from pbtune.tracking.runs import shareable_trial
from pbtune.tracking.sync_client import SyncClient

if TYPE_CHECKING:
    import pandas as pd

    from pbtune.certificate.certified_network import CertifiedNetwork
    from pbtune.export.onnx_export import OnnxExport


class Study:
    """A study that is finished, interrupted or still running. It prints as its result, in short.

    Args:
        path: The study's folder, or `s3://BUCKET/PREFIX/NAME`.

    Example:
        >>> study = pbtune.Study("runs/quickstart")
        >>> study.dataframe().sort_values("score").head()
    """

    def __init__(self, path: str | Path) -> None:
        self._store = StudyStore.open(path)
        self.path: Path | str = self._store.location if is_bucket(path) else Path(self._store.location)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def __str__(self) -> str:
        view = StudyView.of(self._store)
        return result_text(view) if view.result else status_text(self._store)

    @property
    def certificate(self) -> dict[str, Any] | None:
        """Return the content of certificate.json, once there is one. `status` has any warning that arose after it."""
        if not self._store.manifest.is_certified:
            raise InputError(
                f"{self.path} is not the first study on its rows, so it has an `estimate` and no certificate. "
                "`pbtune.unseal` certifies the best study on the sealed rows"
            )
        certificate = intact_certificate(self._store)
        return content_of(certificate) if certificate else None

    @property
    def estimate(self) -> float | None:
        """Return the best network's error, or clipped loss, on the rows that chose it. It is no bound.

        Every finished study has one, so studies are compared by it.
        """
        result = intact_result(self._store)
        return result.networks[result.best].empirical_risk if result else None

    def status(self) -> dict[str, Any]:
        """Say how far the study is. It works while the study runs.

        Returns:
            Its `name`, `state`, `budget`, `estimate`, `certified_bound`, that bound's `statement` in words, `warnings`,
            `requirement_met`, `slots`, `slots_in_use` and `seconds_left`; and `trials`, each with its `number`,
            `state`, `params`, `score`, `reason`, `node`, `device`, `phase`, `epoch`, `epochs` and `restarts`.

        Example:
            >>> study.status()["state"]
            'complete'
        """
        return content_of(StudyStatus.of(self._store))

    def dataframe(self) -> "pd.DataFrame":
        """List the trials.

        Returns:
            One row for each, with its settings, its final metrics and the ids of its warnings.

        Example:
            >>> study.dataframe().groupby("posterior.objective")["score"].min()
        """
        import pandas as pd

        return pd.DataFrame(trial_rows(self._store))

    def save_csv(self, path: str | Path) -> None:
        """Write the rows of `dataframe` as CSV, in which no text can run as a spreadsheet's formula.

        Args:
            path: The file to write.

        Example:
            >>> study.save_csv("trials.csv")
        """
        write_csv(Path(path), trial_rows(self._store))

    def save_figures(self, folder: str | Path, format: str = "png") -> list[Path]:
        """Write each figure that this study supports, also those that its report leaves out as saying little.

        Args:
            folder: Where to write them.
            format: `png` or `svg`.

        Returns:
            The files.

        Example:
            >>> study.save_figures("figures", "svg")
        """
        from pbtune.report.figures import figures_of

        if format not in ("png", "svg"):
            raise InputError(f"figures are written as png or svg, not {format!r}")
        charts = figures_of(StudyView.of(self._store))
        figures = {Path(folder) / f"{each.name}.{format}": each.render(format) for each in charts}
        for path, content in figures.items():
            write_bytes(path, content)
        return list(figures)

    def save_best(self, path: str | Path) -> None:
        """Write the certified trial's settings as a study file for other data. It refuses this study's rows.

        Args:
            path: The file to write, which must not exist.

        Example:
            >>> study.save_best("best.yaml")
        """
        from pbtune.study.best_trial import write_best_trial

        write_best_trial(self._store, Path(path))

    def save_open_rows(self, path: str | Path) -> int:
        """Write the rows of its data that are not sealed, and so may be looked at.

        Args:
            path: A new file: .csv, .tsv, .jsonl or .parquet for a table, .csv for image files, and .npz for arrays.

        Returns:
            How many rows it holds.

        Example:
            >>> study.save_open_rows("open.csv")
        """
        from pbtune.study.open_rows import write_open_rows

        return write_open_rows(self._store, Path(path))

    def save_onnx(
        self, path: str | Path, network: str = "best", *, data: str | Path | None = None, allow_code: bool = False
    ) -> "OnnxExport":
        """Write a certified network, with its preprocessing and its threshold, as a file that needs no pbtune.

        Args:
            path: The file to write, whose name ends in .onnx.
            network, allow_code: As for `pbtune.load`.
            data: Where the study's data is now, if it has moved. The file is measured on it.

        Returns:
            What is certified of the file. Its `bound` is None if nothing is.

        Example:
            >>> print(study.save_onnx("churn.onnx"))
        """
        from pbtune.export.onnx_export import export_onnx

        return export_onnx(self.path, path, network, data=data, allow_code=allow_code)

    def load(self, network: str = "best", *, allow_code: bool = False, device: str = "cpu") -> "CertifiedNetwork":
        """Load one of its certified networks, as `pbtune.load` does.

        Args:
            network: `drawn`, `holdout`, or the `best` of the two.
            allow_code: Whether a model of the user's own may be run.
            device: Where it predicts.

        Returns:
            The network, with its preprocessing and its certificate.

        Example:
            >>> study.load("drawn").predict(table)
        """
        from pbtune.certificate.api import load

        return load(self._store.describe(self._store.result_folder), network, allow_code=allow_code, device=device)

    def sync(self, tracking_uri: str | None = None) -> list[str]:
        """Bring MLflow up to date, or rebuild the study there.

        Args:
            tracking_uri: An MLflow server or database. By default, the study's last or the workspace's store.

        Returns:
            What it did, in sentences.

        Example:
            >>> study.sync("http://localhost:5000")
        """
        if self._store.state() is StudyState.RUNNING:
            raise InputError(f"{self.path} is running; sync it once it has ended, if it does not log by itself")
        if not mlflow_is_installed():
            raise InputError("MLflow is not installed; install it with pip")
        intact_result(self._store)
        said, uri = list[str](), checked_uri(tracking_uri)
        is_new_address = uri and public_form(uri) != self._store.progress().tracking_uri
        if is_new_address or _report_is_outdated(self._store):
            with (writable := StudyStore.open(self.path)).driving():
                remembered_uri(writable, uri)
                if _report_is_outdated(writable):
                    store_figures(writable)
        if problem := _copy_once(self._store, uri or self._store.progress().tracking_uri, said.append):
            raise PbtuneError(problem)
        return said


def store_figures(store: StudyStore) -> None:
    """Keep the report and its figures with a study that is complete, from where they go to MLflow."""
    from pbtune.report.page import report_files

    view = StudyView.of(store)
    trials = [shareable_trial(each) for each in view.trials]
    files = report_files(replace(view, state=StudyState.COMPLETE, trials=trials))
    files[REPORT] += _stamp(store)
    with staging(store.storage.local_root()) as staged:
        for name, content in files.items():
            write_bytes(staged / name, content)
        store.storage.publish(staged, layout.FIGURES)


def copy_to_mlflow(store: StudyStore, uri: str | None, notify: Callable[[str], None]) -> str | None:
    """Bring the report and MLflow up to date, under the study's lease. Return why MLflow is not, if it is not."""
    if _report_is_outdated(store):
        store_figures(store)
    return _copy_once(store, uri, notify)


def _report_is_outdated(store: StudyStore) -> bool:
    report = store.storage.read(f"{layout.FIGURES}/{REPORT}") or b""
    return store.progress().state is StudyState.COMPLETE and not report.endswith(_stamp(store))


def _copy_once(store: StudyStore, uri: str | None, notify: Callable[[str], None]) -> str | None:
    client = SyncClient(store.location, uri, notify)
    if not client.finish():
        return client.failure
    for sentence in client.changes:
        notify(sentence)
    return None


def _stamp(store: StudyStore) -> bytes:
    """Return the comment that ends the stored report, so that the report is written again if a warning arises later."""
    certificate, warnings = current_certificate(store)
    return f"<!-- {digest(certificate and certificate.files, [each.text for each in warnings])} -->".encode()


def remembered_uri(store: StudyStore, given: str | None) -> str | None:
    """Return the URI that is given now, or else the one given last, which is stored without its credentials."""
    if given:
        store.update_progress(tracking_uri=public_form(given))
    return given or store.progress().tracking_uri
