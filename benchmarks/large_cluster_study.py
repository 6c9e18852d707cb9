"""A study of a large frozen body on two Ray nodes with a bucket, which is killed and resumed, and its peak memory.

Usage: python -m benchmarks.large_cluster_study [--weights 100e6]     Needs SeaweedFS's `weed`, and root.

Each node has a temporary folder of its own, and cannot see the driver's files, so all that it needs must be sent.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

import pbtune
from benchmarks.processes import bytes_in
from benchmarks.real_size import GIVEN, ONE_PRIOR, write_wide_network
from pbtune.config.document import to_yaml
from pbtune.training.sizes import bytes_text
from tests.stack.bucket_server import bucket_server
from tests.stack.services import kill_tree, ray_cluster, wait_for

STUDY = {
    "data": {"source": "rows.npz"},
    "prior": {"model": "net.py:whole", "train_only": ["head"], "epochs": 3, **GIVEN, **ONE_PRIOR, "lr": [1e-2, 1e-3]},
    "certificate": {"samples": 1},
    "search": {"trials": 4},
}
WORKSPACE = "s3://studies/runs"


def watch_memory(peaks: list[int], done: threading.Event) -> None:
    """Note the memory of all that this process started: the driver, Ray and the bucket's server, each page once."""
    while not done.wait(1):
        total = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        peaks.append(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=float, default=100e6)
    weights, peaks, done, start = parser.parse_args().weights, [0], threading.Event(), time.monotonic()
    with tempfile.TemporaryDirectory() as name, bucket_server() as bucket, ray_cluster() as cluster:
        (home := Path(name, "driver")).mkdir()
        os.environ["XDG_CACHE_HOME"] = str(home / "cache")
        body = write_wide_network(home, weights)
        (home / "study.yaml").write_text(to_yaml(STUDY))
        threading.Thread(target=watch_memory, args=(peaks, done), daemon=True).start()
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', home, "env"]
        nodes = [Path(name, f"node-{number}") for number in range(2)]
        for folder in nodes:
            folder.mkdir()
            cluster.start_node("--num-cpus", "1", prefix=[*hide, f"TMPDIR={folder}"])
        command, options = [sys.executable, "-m", "pbtune"], ["--address", cluster.address, "--no-mlflow"]
        place = {"cwd": home, "env": os.environ | cluster.access}
        with (log := Path(name, "log")).open("w") as output:
            driver = subprocess.Popen(
                [*command, "run", "study.yaml", "--workspace", WORKSPACE, *options], stderr=output, **place
            )
        wait_for(lambda: "[1/4]" in log.read_text(), "the first trial", 900, driver)
        sent = [bytes_in(each) for each in nodes]
        kill_tree(driver)
        subprocess.run([*command, "resume", f"{WORKSPACE}/study", *options], check=True, **place)
        done.set()
        states = [trial["state"] for trial in pbtune.Study(f"{WORKSPACE}/study").status()["trials"]]
        verified = pbtune.verify(f"{WORKSPACE}/study", data=home / "rows.npz", allow_code=True).risks_measured
        stored = sum(len(content) for key, content in bucket.objects().items() if "/certificate/" not in key)
    print(f"Trials: {', '.join(states)}; verified: {verified}; {time.monotonic() - start:.0f} s")
    print(f"The body has {bytes_text(body)}, and the bucket {bytes_text(stored)} beside the certificate.")
    print(f"The nodes had received {' and '.join(map(bytes_text, sent))}. Peak memory: {bytes_text(max(peaks))}.")


if __name__ == "__main__":
    main()
