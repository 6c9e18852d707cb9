"""The process that keeps MLflow up to date with a study folder, until its standard input closes."""

import os
import sys
import threading
from contextlib import suppress

from pbtune.common.credentials import public_form
from pbtune.store import layout
from pbtune.store.disk import locked
from pbtune.store.locations import open_storage
from pbtune.store.processes import this_machine
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import is_server
from pbtune.tracking.experiment import Changes, sentences
from pbtune.tracking.problems import problem_text
from pbtune.tracking.saved_view import view_route

_PAUSE = 1.5  # seconds between passes


def keep_in_sync(store: StudyStore, uri: str | None) -> bool:
    from pbtune.tracking.mirror import Mirror

    last_pass = threading.Event()

    def wait_for_the_driver() -> None:
        sys.stdin.read()
        last_pass.set()

    threading.Thread(target=wait_for_the_driver, daemon=True).start()
    mirror, changes = None, Changes()
    while True:
        is_last = last_pass.is_set()
        try:
            # After a failure, ask MLflow again what it holds: the failed call may have gone through.
            if mirror is None:
                mirror = Mirror(store, uri, changes)
                if uri and is_server(uri):
                    _say(f"address {public_form(uri).rstrip('/')}/{view_route(mirror.experiment)}")
            for _ in mirror.update():
                _say("progress")
            while mirror.notices:
                _say(f"notice {mirror.notices.pop(0)}")
        except Exception as error:
            mirror = None
            _say(f"problem {problem_text(error, uri)}")
        if is_last:
            for sentence in sentences(changes):
                _say(f"change {sentence}")
            return mirror is not None
        last_pass.wait(_PAUSE)


def _say(line: str) -> None:
    with suppress(BrokenPipeError):  # the driver was killed; the last pass is still worth making
        os.write(1, line.encode() + b"\n")


if __name__ == "__main__":
    study = StudyStore(open_storage(sys.argv[1]))
    # A killed driver's process may still be at work. One lock for each machine, which a dead one cannot hold.
    with locked(study.storage.local_root() / layout.LOCKS / f"mlflow-{this_machine()}"):
        up_to_date = keep_in_sync(study, os.environ.pop("MLFLOW_TRACKING_URI", None) or None)
    os._exit(0 if up_to_date else 1)
