"""A study folder, for reading. Heavy libraries load only with the method that needs them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbtune.errors import InputError, PbtuneError
from pbtune.report.table import trial_rows, write_csv
from pbtune.store.files import write_bytes
from pbtune.store.folder import StudyFolder
from pbtune.tracking.address import checked_uri, public_form
from pbtune.tracking.follower import Follower

if TYPE_CHECKING:
    import pandas as pd

    from pbtune.certificate.network import CertifiedNetwork
    from pbtune.report.view import StudyView


class Study:
    """A study that is finished, interrupted or still running."""

    def __init__(self, path: str | Path) -> None:
        self._folder = StudyFolder.open(path)
        self.path = self._folder.path

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def __str__(self) -> str:
        from pbtune.report.terminal import certificate_text, status_text

        certificate = self.certificate
        return certificate_text(certificate, self._folder.bundle) if certificate else status_text(self.status())

    @property
    def certificate(self) -> dict[str, Any] | None:
        """The content of certificate.json, once there is one."""
        return self._folder.certificate()

    def status(self) -> dict[str, Any]:
        state, certificate = self._folder.state(), self.certificate
        trials = [
            {
                "number": record.number,
                "state": "interrupted" if record.state == "running" and state != "running" else record.state,
                "params": record.params,
                "score": record.score,
                "reason": record.reason,
            }
            for record in self._folder.trials()
        ]
        return {
            "name": self._folder.manifest["settings"]["name"],
            "state": state,
            "budget": self._folder.progress()["budget"],
            "certified_bound": certificate["bound"] if certificate else None,
            "trials": trials,
        }

    def dataframe(self) -> "pd.DataFrame":
        """One row for each trial, with its settings and its final metrics."""
        import pandas as pd

        return pd.DataFrame(trial_rows(self._folder))

    def save_csv(self, path: str | Path) -> None:
        write_csv(Path(path), trial_rows(self._folder))

    def save_figures(self, folder: str | Path, format: str = "png") -> list[Path]:
        """Writes each figure of the report that this study supports, as `png` or `svg`."""
        from pbtune.report.figures import figures_of

        if format not in ("png", "svg"):
            raise InputError(f"figures are written as png or svg, not {format!r}")
        paths = []
        for figure in figures_of(self._view()):
            paths.append(Path(folder) / f"{figure.name}.{format}")
            write_bytes(paths[-1], figure.render(format))
        return paths

    def load(self, network: str = "best", *, allow_code: bool = False, device: str = "cpu") -> "CertifiedNetwork":
        from pbtune.certificate.network import load

        return load(self._folder.bundle, network, allow_code=allow_code, device=device)

    def sync(self, tracking_uri: str | None = None) -> None:
        """Brings MLflow up to date, or rebuilds the study there."""
        if self._folder.state() == "running":
            raise InputError(f"{self.path} is running, and keeps MLflow up to date itself")
        problems: list[str] = []
        if not self._mirror(remembered_uri(self._folder, tracking_uri), problems.append):
            raise PbtuneError(problems[0] if problems else "MLflow did not answer")

    def _mirror(self, uri: str | None, notify: Callable[[str], None]) -> bool:
        return Follower(self.path, uri, notify).finish()

    def _view(self) -> "StudyView":
        from pbtune.config.spec import read_spec
        from pbtune.report.view import StudyView
        from pbtune.search.sampler import importances

        folder, trials = self._folder, list(self._folder.trials())
        return StudyView(
            name=self.path.name,
            state=folder.state(),
            budget=folder.progress()["budget"],
            manifest=folder.manifest,
            trials=trials,
            certificate=self.certificate,
            importances=importances(read_spec(folder.manifest["settings"]), trials),
        )


def write_report(studies: str | Path | Study | Sequence[str | Path | Study], out: str | Path = "report.html") -> Path:
    """Writes one self-contained page for a study, or for several side by side."""
    from pbtune.report.page import render_page

    listed = [studies] if isinstance(studies, str | Path | Study) else studies
    opened = {study.path: study for study in (each if isinstance(each, Study) else Study(each) for each in listed)}
    if not opened:
        raise InputError("give at least one study")
    write_bytes(Path(out), render_page([study._view() for study in opened.values()]).encode())
    return Path(out)


def remembered_uri(folder: StudyFolder, given: str | None) -> str | None:
    """The URI that is given now, or else the one given last, which is stored without its credentials."""
    if uri := checked_uri(given):
        folder.update_progress(tracking_uri=public_form(uri))
        return uri
    return folder.progress().get("tracking_uri") if (folder.path / "progress.json").exists() else None
