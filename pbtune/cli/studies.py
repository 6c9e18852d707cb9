"""Commands on study files and study folders. Each imports what it needs, so that `--help` stays quick."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pbtune
from pbtune.cli.certificates import BreakSeal, Encoding
from pbtune.common.spelling import one_line
from pbtune.config.document import parse_assignments
from pbtune.errors import InputError
from pbtune.report.status import StudyStatus, logs_text, status_text
from pbtune.report.summary_files import summary_text
from pbtune.store.codec import content_of
from pbtune.store.locations import is_bucket
from pbtune.store.study_store import StudyStore
from pbtune.study.interrupts import Interrupts

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="A study file.")]
Folder = Annotated[Path, Argument(metavar="DIR/NAME", help="A study's folder, or s3://BUCKET/PREFIX/NAME.")]
Workspace = Annotated[
    Path, Option(metavar="DIR", help="The folder that holds the studies and their MLflow store, or s3://BUCKET/PREFIX.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key, as in prior.epochs=5.")
]
Address = Annotated[
    str | None,
    Option(metavar="RAY", help="A Ray cluster: auto, or HOST:PORT. Default: $RAY_ADDRESS, then an embedded Ray."),
]
TrackingUri = Annotated[
    str | None,
    Option(
        metavar="URI",
        help="An MLflow server. Default: $MLFLOW_TRACKING_URI, then the study's last, then the workspace's store.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Wait = Annotated[bool, Option("--wait", help="Wait for a cluster to grow a node that fits a trial.")]
Verbose = Annotated[bool, Option("--verbose", help="Show Ray's and MLflow's own output.")]
InProcess = Annotated[
    bool, Option("--in-process", help="Run the trials in this process, one at a time and without Ray.")
]
Mlflow = Annotated[bool, Option("--mlflow/--no-mlflow", help="Copy the study to MLflow, if that is installed.")]


def init(
    data: Annotated[
        Path | None, Argument(help="A table, an .npz file or an image folder. Default: the digits.")
    ] = None,
    target: Annotated[str | None, Option(help="A table's column to predict. Default: its last.")] = None,
    task: Annotated[
        str | None, Option(help="classification or regression. Default: by the look of the target.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The study file to write.")] = Path("study.yaml"),
    encoding: Encoding = None,
) -> None:
    """Write a commented study file."""
    from pbtune.study.starter import write_starter

    print(write_starter(out, data, target, task, encoding))


def check(
    study: StudyFile,
    assignments: Assignments = None,
    workspace: Workspace = Path("runs"),
) -> None:
    """Validate a study file and its data, and show the splits, the space and K. Starts nothing."""
    print(pbtune.check(study, overrides=parse_assignments(assignments or []), workspace=workspace))


def run(
    study: StudyFile,
    workspace: Workspace = Path("runs"),
    assignments: Assignments = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    wait: Wait = False,
    verbose: Verbose = False,
    in_process: InProcess = False,
    mlflow: Mlflow = True,
    resume: Annotated[bool, Option("--resume", help="If the study exists, go on with it.")] = False,
    seeds: Annotated[
        str | None, Option(metavar="0,1,2", help="Run one study for each seed, as NAME-seed0 and so on.")
    ] = None,
    unseal: Annotated[bool, Option("--unseal", help="Then open the seal for this study's winner.")] = False,
    break_seal: BreakSeal = False,
) -> None:
    """Run a study in DIR/NAME. The first on its rows is certified, and later ones give an estimate."""
    if unseal and seeds is not None:
        raise InputError("--unseal opens the seal for one study, so it takes no --seeds; unseal the seed that you pick")
    options: dict[str, Any] = {
        "overrides": parse_assignments(assignments or []),
        "workspace": workspace,
        "resume": resume,
        "break_seal": break_seal,
        "address": address,
        "tracking_uri": tracking_uri,
        "wait": wait,
        "verbose": verbose,
        "in_process": in_process,
        "mlflow": mlflow,
    }
    with _interruptible("The same command goes on." if resume else "No study was made."):
        from pbtune.study.seeds import parse_seeds
        from pbtune.study.workspace import summary_of

        if seeds is None:
            print(pbtune.run(study, unseal=unseal, **options))
            return
        studies = pbtune.run_seeds(study, seeds=parse_seeds(seeds), **options)
        print(*studies, "Over the seeds:", summary_text(summary_of(studies)), sep="\n\n")


def resume(
    folder: Folder,
    trials: Annotated[
        int | None, Option(metavar="N", help="Extend the study to N trials, and certify a new round.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change resources, time limits or the new trials' posterior, or say where the data is now.",
        ),
    ] = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    wait: Wait = False,
    verbose: Verbose = False,
    in_process: InProcess = False,
    mlflow: Mlflow = True,
    finish: Annotated[bool, Option("--finish", help="Start no more trials, and certify what has finished.")] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run the failed trials again.")] = False,
) -> None:
    """Finish an interrupted study, or extend a finished one."""
    overrides = parse_assignments(assignments or [])
    with _interruptible("The same command goes on with the study."):
        print(
            pbtune.resume(
                folder,
                trials=trials,
                finish=finish,
                retry_failed=retry_failed,
                overrides=overrides,
                address=address,
                tracking_uri=tracking_uri,
                wait=wait,
                verbose=verbose,
                in_process=in_process,
                mlflow=mlflow,
            )
        )


def unseal(
    folder: Folder,
    trial: Annotated[
        int | None, Option(metavar="N", help="The trial whose settings to take. Default: the best.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be certified, with a forecast.")] = False,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change resources, or say where the data is now.")
    ] = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    wait: Wait = False,
    verbose: Verbose = False,
    in_process: InProcess = False,
    mlflow: Mlflow = True,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run the opening's trial again if it failed.")] = False,
) -> None:
    """Train a study's winner on all open rows, and certify it on the sealed ones, in DIR/NAME-final. Do it once."""
    overrides = parse_assignments(assignments or [])
    with _interruptible("The same command goes on."):
        from pbtune.study.opening import forecast

        if dry_run:
            print(forecast(folder, trial, overrides))
            return
        print(
            pbtune.unseal(
                folder,
                trial=trial,
                retry_failed=retry_failed,
                overrides=overrides,
                address=address,
                tracking_uri=tracking_uri,
                wait=wait,
                verbose=verbose,
                in_process=in_process,
                mlflow=mlflow,
            )
        )


def list_studies(workspace: Workspace = Path("runs"), as_json: AsJson = False) -> None:
    """Show each study's estimate and certified bound, the best first, with the settings that differ."""
    from pbtune.report.listing import listing_text
    from pbtune.study.workspace import rankings_in

    print(json.dumps(pbtune.list_studies(workspace), indent=1) if as_json else listing_text(rankings_in(workspace)))


def delete(
    folder: Folder,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    tracking_uri: TrackingUri = None,
) -> None:
    """Remove a study and its MLflow runs. The ledger and registered versions stay."""
    location = one_line(StudyStore.open(folder).location)
    if not yes:
        typer.confirm(f"Delete {location} and its MLflow runs? Its rows will still count as read.", abort=True)
    pbtune.delete(folder, tracking_uri=tracking_uri)
    print(f"Deleted {location}.")


def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show a study's trials, and its certificate or estimate in full. Works while it runs."""
    store = StudyStore.open(folder)
    print(json.dumps(content_of(StudyStatus.of(store)), indent=1) if as_json else status_text(store))


def logs(
    folder: Folder, trial: Annotated[int | None, Argument(metavar="[TRIAL]", help="Default: all.")] = None
) -> None:
    """Show what a trial printed, its traceback, its node and its device. Works while the study runs."""
    print(logs_text(StudyStore.open(folder), trial))


def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR/NAME...", help="A study; or several, or a workspace, to compare.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: report.html, in the folder if only one is given.")
    ] = None,
) -> None:
    """Write one self-contained HTML page: a study's report, or a comparison."""
    default = folders[0] / "report.html" if len(folders) == 1 and not is_bucket(folders[0]) else Path("report.html")
    print(one_line(str(pbtune.write_report(folders, out or default))))


def ui(
    workspace: Workspace = Path("runs"),
    port: Annotated[int | None, Option(min=1, max=65535, help="Default: 5000, or a free one.")] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Serve the MLflow UI for a workspace, on this machine only, until Ctrl-C."""
    from pbtune.tracking.ui import serve

    with _interruptible("The UI has stopped."):
        serve(workspace, port, browser=browser)


def sync(folder: Folder, tracking_uri: TrackingUri = None) -> None:
    """Bring MLflow up to date with a study's folder, or rebuild the study there."""
    print(*pbtune.Study(folder).sync(tracking_uri), "MLflow is up to date.", sep="\n")


def schema() -> None:
    """Print the JSON Schema of the study file, for editors."""
    from pbtune.config.schema import json_schema

    print(json.dumps(json_schema(), indent=1))


@contextmanager
def _interruptible(otherwise: str) -> Iterator[None]:
    try:
        with Interrupts(once=False):  # for SIGINT too, since a shell starts background commands with it ignored
            yield
    except KeyboardInterrupt as interruption:
        print("Interrupted.", *map(one_line, getattr(interruption, "__notes__", [otherwise])), file=sys.stderr)
        raise typer.Exit(130) from None
