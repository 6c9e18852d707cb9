"""Takes a study through pbtune's own planning, sampler, trials and certification, without Ray or MLflow.

For audits and tests that need hundreds of studies, where starting Ray for each would be most of the cost.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pbtune.certificate.bundle import write_bundle
from pbtune.certificate.rounds import measure_round, open_round
from pbtune.search.dispatch import Dispatcher
from pbtune.store.bench import open_workbench, publish_data
from pbtune.store.folder import StudyFolder
from pbtune.store.records import TrialRecord
from pbtune.study.freeze import freeze, staging
from pbtune.study.inline import with_inline_objects
from pbtune.study.plan import StudyFile, make_plan
from pbtune.trial.run import run_trial

CPU = torch.device("cpu")


class Notices(list[str]):
    def trial_changed(self, record: TrialRecord) -> None:
        pass

    def notice(self, text: str) -> None:
        self.append(text)


def create(study: Path | Mapping[str, Any], workspace: Path, data: Any = None, model: Any = None) -> StudyFolder:
    file = StudyFile.read(study, {})
    with staging(workspace.resolve(), file.document["name"]) as staged:
        file = with_inline_objects(file, staged.path, data, model)
        plan = make_plan(file, staged.cache)
        folder = freeze(staged, file, plan)
    publish_data(folder, plan.dataset)
    return folder


def search(folder: StudyFolder, budget: int | None = None) -> list[str]:
    """Returns the notices that the trials gave."""
    bench, notices = open_workbench(folder, CPU), Notices()
    dispatcher = Dispatcher(folder, bench.spec, budget or bench.spec.budget, notices)
    while record := dispatcher.next_trial():
        dispatcher.started(record.number, time.time())
        dispatcher.report(record.number, run_trial(bench, record.number, record.params))
    return notices


def certify(folder: StudyFolder) -> dict[str, Any]:
    bench = open_workbench(folder, CPU)
    folder.save_round(measure_round(folder, bench, open_round(folder)))
    write_bundle(folder, bench.spec)
    folder.update_progress(state="complete")
    return folder.certificate() or {}


def run(study: Path | Mapping[str, Any], workspace: Path, data: Any = None, model: Any = None) -> StudyFolder:
    folder = create(study, workspace, data, model)
    search(folder)
    certify(folder)
    return folder
