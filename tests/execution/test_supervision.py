"""The real scheduler and supervisor, on simulated time."""

from collections import Counter

import pytest

from benchmarks.simulated_cluster import SimulatedCluster
from pbtune.config.sections import ResourceSettings
from pbtune.errors import Dismissed, InterruptedWorkError
from pbtune.execution.ray_nodes import slots_on
from pbtune.execution.retries import Node
from tests.support import blobs, create, tiny

A, B, C = (Node(name, name) for name in "ABC")
RATES = [1e-5 * (each + 1) for each in range(8)]


@pytest.fixture
def cluster(tmp_path):
    def make(nodes, settings=None, **options):
        study = tiny(**{"prior__lr": [0.01, 0.02], "posterior__lr": RATES[:3]} | (settings or {}))
        return SimulatedCluster(create(study, tmp_path, blobs()).store, nodes, **options)

    return make


def states(simulated):
    return Counter(trial.state for trial in simulated.store.trials())


def times(count, mishap, number=0):
    left = [mishap] * count
    return lambda trial, node: left.pop() if left and trial.number == number else None


def test_trials_wait_for_their_prior_without_a_slot_and_the_schedule_is_the_best(cluster):
    def count(simulated):
        held.append(sum(worker.node is not None for worker in simulated.workers.values()))

    held = []
    simulated = cluster({A: 8}, {"posterior__lr": RATES}, start_up=0, each_second=count)
    assert 2 * 20 + 2 * 20 <= simulated.run() <= 2 * 20 + 2 * 20 + 3
    assert (set(held[:40]), set(held[42:80])) == ({2}, {8})
    assert (states(simulated), set(simulated.trainings.values())) == ({"complete": 16}, {1})


def test_an_autoscaler_is_asked_for_all_that_could_run_and_no_more(cluster):
    asked = {}

    def grow(simulated):
        asked[simulated.now] = len(simulated.workers)
        if simulated.now == 70:
            simulated.nodes[A] = 2

    simulated = cluster({}, {"posterior__lr": RATES}, start_up=0, each_second=grow)
    simulated.run()
    assert (asked[60], asked[100], asked[120]) == (2, 2, 16)
    assert "Waiting for a node that fits a trial." in simulated.notices


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_no_more_trials_run_than_the_study_allows(cluster, sampler):
    held, settings = [], {"search__parallel": 3, "search__sampler": sampler}
    simulated = cluster({A: 8}, settings, each_second=lambda c: held.append(len(c.workers)))
    simulated.run()
    assert (max(held), states(simulated)) == (3, {"complete": 6})


def test_tpe_on_one_slot_proposes_each_trial_after_the_last_result(cluster):
    unfinished = []
    simulated = cluster({A: 1}, {"search__sampler": "tpe"}, start_up=0, prior_epoch=1, posterior_epoch=2)
    simulated.each_second = lambda c: unfinished.append(sum(not trial.finished for trial in c.store.trials()))
    simulated.run()
    assert max(unfinished) == 1


@pytest.mark.parametrize(("mishap", "count"), [("error", 2), ("hang", 2), ("death", 5)])
def test_a_trial_outlives_faults_that_pass(cluster, mishap, count):
    simulated = cluster({A: 2}, mishap=times(count, mishap))
    simulated.run()
    assert states(simulated) == {"complete": 6}
    assert [(each.kind, each.node) for each in simulated.store.trial(0).faults] == [(mishap, "A")] * count


@pytest.mark.parametrize(("begins", "sampler"), [(0, "grid"), (40, "grid"), (40, "tpe")])
def test_twenty_seconds_without_memory_fail_no_trial_and_start_few_workers(cluster, begins, sampler):
    simulated = cluster({A: 2}, {"search__sampler": sampler}, start_up=1)
    simulated.mishap = lambda trial, node: "error" if begins <= simulated.now <= begins + 20 else None
    started = set()
    simulated.each_second = lambda c: started.update(name for name, worker in c.workers.items() if worker.node)
    simulated.run()
    assert states(simulated) == {"complete": 6}
    assert any("will be tried again in 20 s" in each for each in simulated.notices)
    assert len(started) <= 2 + 2 * sum(len(trial.faults) for trial in simulated.store.trials())


def test_faults_count_only_until_the_trial_gets_further(cluster):
    pattern = iter(["error", "error", None] * 4 + [None] * 99)
    simulated = cluster({A: 1}, {"prior__lr": 0.01, "posterior__lr": 1e-4}, mishap=lambda trial, node: next(pattern))
    simulated.run()
    assert (states(simulated), len(simulated.store.trial(0).faults)) == ({"complete": 1}, 6)


@pytest.mark.parametrize("nodes", [{A: 2}, {A: 1, B: 1}, {A: 2, B: 2, C: 2}])
@pytest.mark.parametrize(
    ("mishap", "words"), [("error", "CUBLAS"), ("exception", "Attribute"), ("hang", "no progress"), ("death", "died")]
)
def test_a_bad_setting_fails_with_its_real_message_and_costs_no_node(cluster, nodes, mishap, words):
    simulated = cluster(nodes, {"search__trial_timeout": 100}, mishap=times(99, mishap))
    simulated.run()
    assert (states(simulated), words in simulated.store.trial(0).reason) == ({"complete": 5, "failed": 1}, True)
    assert [each for each in simulated.notices if "set aside" in each] == []


@pytest.mark.parametrize("trials", [1, 3, 8])
@pytest.mark.parametrize("mishap", ["error", "exception"])
def test_a_bad_node_fails_no_trial(cluster, trials, mishap):
    settings = {"posterior__lr": RATES[:trials]}
    simulated = cluster({A: 2, B: 1}, settings, mishap=lambda trial, node: mishap if node == A else None)
    simulated.run()
    assert states(simulated) == {"complete": 2 * trials}
    assert any("The node A is set aside" in each for each in simulated.notices) == (trials > 1)


@pytest.mark.parametrize("priors", [[0.01], [0.01, 0.02]])
@pytest.mark.parametrize("mishap", ["error", "exception", "death", "hang"])
def test_several_bad_nodes_fail_no_trial_while_a_good_one_is_untried(cluster, priors, mishap):
    nodes = {Node(name, name): 2 for name in "ABCDE"}
    settings = {"prior__lr": priors, "posterior__lr": RATES, "search__trial_timeout": 100}
    simulated = cluster(nodes, settings, mishap=lambda trial, node: mishap if node.name in "ABC" else None)
    simulated.run()
    assert states(simulated) == {"complete": 8 * len(priors)}


@pytest.mark.parametrize(("bad_trial", "nodes_tried"), [(0, 8), (23, 2)])  # by the last, every node has worked
def test_a_bad_setting_is_not_tried_on_every_node_of_a_large_cluster(cluster, bad_trial, nodes_tried):
    nodes = {Node(str(each), str(each)): 1 for each in range(12)}
    settings = {"prior__lr": 0.01, "posterior__lr": [1e-5 * (each + 1) for each in range(bad_trial + 1)]}
    simulated = cluster(nodes, settings, mishap=times(99, "exception", bad_trial))
    simulated.run()
    trial = simulated.store.trial(bad_trial)
    assert (trial.state, len({each.node for each in trial.faults})) == ("failed", nodes_tried)


@pytest.mark.parametrize(("package", "refused", "state"), [("numpy", True, "complete"), ("nowhere", False, "failed")])
def test_a_node_is_set_aside_for_a_package_that_the_driver_has(cluster, package, refused, state, tmp_path, monkeypatch):
    (tmp_path / "plain" / "nowhere").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "plain")

    def mishap(trial, node):
        return f"no {package}" if node == A or not refused else None

    simulated = cluster({A: 1, B: 1}, {"prior__lr": 0.01, "posterior__lr": 1e-4}, mishap=mishap)
    simulated.run()
    assert (f"The node A is set aside: No module named {package!r}" in simulated.notices) == refused
    assert states(simulated) == {state: 1}


def test_several_bad_settings_in_a_row_do_not_cost_a_good_node_for_good(cluster):
    def mishap(trial, node):
        return "error" if trial.params["prior.lr"] == 0.01 else None

    simulated = cluster({A: 1, B: 1}, mishap=mishap)
    simulated.run()
    assert states(simulated) == {"complete": 3, "failed": 3}
    assert simulated.supervisor.slots == 2


@pytest.mark.parametrize("rates", [[0.01], [0.01, 0.02, 0.03, 0.04]])
def test_priors_that_always_hang_fail_their_trials_in_the_end(cluster, rates):
    simulated = cluster({A: 4, B: 4}, {"prior__lr": rates, "search__trial_timeout": 700}, mishap=lambda *_: "hang")
    simulated.run(longest=10_000)
    assert states(simulated) == {"failed": 3 * len(rates)}


def test_a_silent_trial_is_named_and_started_again_with_more_patience(cluster):
    simulated = cluster({A: 1}, {"prior__lr": 0.01, "posterior__lr": 1e-4}, mishap=times(2, "hang"))
    simulated.run()
    assert "trial 0 on A has made no progress for 120 s." in simulated.notices
    faults = simulated.store.trial(0).faults
    assert [(each.message[20:], each.traceback) for each in faults] == [
        (f"for {s} s", "its stack") for s in (601, 1201)
    ]


def test_a_trial_that_is_only_slow_fails_at_its_limit_and_another_goes_on_with_its_prior(cluster):
    simulated = cluster({A: 1}, {"prior__lr": 0.01, "search__trial_timeout": 50})
    simulated.run()
    assert [trial.state for trial in simulated.store.trials()] == ["failed", "complete", "complete"]
    assert "search.trial_timeout" in simulated.store.trial(0).reason


@pytest.mark.parametrize(("timeout", "complete", "seconds"), [(1, 1, 70), ("1m40s", 2, 100)])
def test_a_search_ends_at_its_timeout_once_it_has_something_to_certify(cluster, timeout, complete, seconds):
    simulated = cluster({A: 1}, {"prior__lr": 0.01, "search__timeout": timeout})
    assert seconds <= simulated.run() <= seconds + 2
    assert (states(simulated)["complete"], states(simulated)["running"]) == (complete, 0)


def test_a_lost_node_costs_no_trial_and_a_dismissed_worker_can_store_nothing(cluster):
    def lose(simulated):
        if simulated.now == 35:
            del simulated.nodes[A]

    simulated = cluster({A: 1, B: 1}, each_second=lose)
    simulated.run()
    assert (states(simulated), set(simulated.trainings.values())) == ({"complete": 6}, {1})
    with pytest.raises(Dismissed):
        simulated.supervisor.answer("0", "files", "write", "priors/late", b"")
    assert not simulated.store.storage.exists("priors/late")


def test_a_study_that_no_node_can_run_stops_with_their_names_and_fails_no_trial(cluster):
    def refuse(simulated):
        for node in simulated.nodes:
            simulated.supervisor.refuse(node, f"{node.name} has no GPU")

    simulated = cluster({A: 1, B: 1}, each_second=refuse)
    with pytest.raises(InterruptedWorkError, match="A: A has no GPU\n  B: B has no GPU"):
        simulated.run()
    assert set(states(simulated)) == {"waiting"}


@pytest.mark.parametrize(("cpus", "gpus", "slots"), [(1, 0, 16), (1, 0.4, 4), (1, 0.1, 16), (5, 0.5, 3), (0.1, 1, 2)])
def test_a_share_of_a_gpu_lies_on_one_card(cpus, gpus, slots):
    assert slots_on({"CPU": 16, "GPU": 2}, ResourceSettings(cpus=cpus, gpus=gpus)) == slots
