"""A study in a storage that is no folder, which shows that no path goes around the interface."""

import shutil
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import pbtune
from pbtune.config.spec import read_spec
from pbtune.execution.in_process import InProcessExecutor
from pbtune.report.progress import Progress
from pbtune.store.study_store import StudyStore
from pbtune.study.driver import Session, drive
from pbtune.study.interrupts import Interrupts
from pbtune.study.resume_guard import check_unchanged, reload_data
from tests.support import blobs, create, run, snapshot, tiny


class Bucket:
    """Whole objects by name, and a local folder that gets only what is asked for."""

    def __init__(self, objects, local, prefix=""):
        self.objects, self.local, self.prefix, self.location = objects, local, prefix, f"bucket://{prefix}"

    def _under(self, name):
        key = self.prefix + name
        return [each for each in self.objects if not key or each == key or each.startswith(key.rstrip("/") + "/")]

    def below(self, folder):
        return Bucket(self.objects, self.local, f"{self.prefix}{folder}/")

    def exists(self, name):
        return bool(self._under(name))

    def children(self, folder):
        return sorted(
            {each.removeprefix(self.prefix + folder).strip("/").split("/")[0] for each in self._under(folder)}
        )

    def read(self, name):
        return self.objects.get(self.prefix + name)

    def write(self, name, content, *, durable=False):
        self.objects[self.prefix + name] = content

    def remove(self, name):
        for each in self._under(name):
            del self.objects[each]

    def lock(self, name, timeout=-1):
        return nullcontext()

    @contextmanager
    def staging(self, folder):
        with TemporaryDirectory() as staged:
            yield Path(staged)

    def publish(self, staged, folder):
        self.remove(folder)
        for name, content in snapshot(staged).items():
            self.write(f"{folder}/{name}", content)

    def local_root(self, *names):
        for key in (key for name in names for key in self._under(name)):
            (self.local / key).parent.mkdir(parents=True, exist_ok=True)
            (self.local / key).write_bytes(self.objects[key])
        return self.local / self.prefix

    def clean_up(self):
        pass


def test_a_study_in_a_bucket_ends_as_one_in_a_folder_does(tmp_path):
    (tmp_path / "net.py").write_text("from torch.nn import Linear")
    study = tiny(prior__model=f"{tmp_path}/net.py:Linear", prior__lr=[0.01, 0.02], prior__features="fourier")
    expected, begun = run(study, tmp_path / "a", blobs()), create(study, tmp_path / "b", blobs())
    bucket = Bucket(
        {name: each for name, each in snapshot(begun.path).items() if "cache" not in name}, tmp_path / "node"
    )
    shutil.rmtree(begun.path)

    store = StudyStore(bucket)
    spec = read_spec(store.settings())
    check_unchanged(store)
    reload_data(store, spec)
    session = Session(executor=InProcessExecutor(), interrupts=Interrupts(), progress=Progress(), mlflow=False)
    drive(store, spec, session, spec.budget)

    assert store.certificate() == expected.store.certificate()
    assert {path.name for path in bucket.local.iterdir()} == {"study.yaml", "code", "given"}
    assert pbtune.verify(bucket.local_root("certificate"), allow_code=True).risks_measured
