"""Recomputes certificates as docs/recompute.md says, with none of pbtune's code.

Usage: python -m tests.certificate.outsider FOLDER..   It reads CSV files, .npz files and the digits.
"""

import hashlib
import itertools
import math
import sys
from collections import Counter
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from ruamel.yaml import YAML
from scipy.special import expit, logsumexp, ndtri, softmax

from tests.certificate.formulas import bound_of
from tests.certificate.outsider_files import read_json, read_rows, read_tensors, same, seed, tensor_hash, words
from tests.certificate.outsider_networks import outputs_of

ABSTAINS = -2


def split_rows(units, sealed, study_seed, test, split):
    count = units.max() + 1
    order = sorted(np.argsort(words(seed(study_seed, "permutation"), count)), key=set(units[sealed]).__contains__)
    kept = count - math.floor(Fraction(str(test or 0)) * count)
    first = math.floor(Fraction(str(split)) * kept)
    return [
        [row for unit in part for row in np.flatnonzero(units == unit)] for part in (order[:first], order[first:kept])
    ]


def sharing(values, units):
    """How many units have each value."""
    pairs = set(zip(values.tolist(), units.tolist(), strict=True))
    return Counter(value for value, _ in pairs if not math.isnan(value))


def pooled(values, units):
    counts, pools, run, last = sharing(values, units), [], 0, None
    for value in sorted(counts):
        part = None if counts[value] >= 5 else run // 5
        if part is None or part != last:
            pools.append([])
        pools[-1] += [value] * counts[value]
        run, last = 0 if part is None else run + counts[value], part
    mean, means = next((np.mean(pool) for pool in pools if len(pool) >= 5), math.nan), {}
    for pool in pools:
        mean = np.mean(pool) if len(pool) >= 5 else mean
        means |= dict.fromkeys(pool, mean)
    return np.array([means.get(value, math.nan) for value in values.tolist()])


def preprocessed(rows, prior_rows, prior_units, preprocessing, version):
    def z(values, step):
        return np.clip((values.astype(float) - step["center"]) / step["scale"], -100, 100)

    schema, steps, columns = preprocessing["schema"], preprocessing["steps"], []
    if schema["kind"] == "images":
        return torch.tensor(rows).float() / schema["white"]
    if schema["kind"] == "array":
        return torch.tensor(z(rows, steps[0]) if steps else rows).float()
    for values, fitted_on, step in zip(rows.T, prior_rows.T, steps, strict=True):
        if "codes" in step:
            counts = sharing(np.nan_to_num(fitted_on, nan=-1), prior_units)
            common = {code for code, count in counts.items() if count >= 5 or version < 3}
            same(common or {-1}, set(step["codes"]), "the prior rows' codes")
            columns += [np.nan_to_num(values, nan=-1) == code for code in step["codes"]]
            continue
        seen = fitted_on if version < 3 else pooled(fitted_on, prior_units)
        for key, statistic in (("fill", np.nanmedian), ("center", np.nanmean), ("scale", np.nanstd)):
            same(statistic(seen), step[key], f"the prior rows' {key}")
        strays = [edge for edge in step["edges"] if not np.isclose(edge, seen, rtol=1e-12).any()]
        same(strays, [], "the edges that no prior row gives")
        filled = np.nan_to_num(values, nan=step["fill"])
        columns += [z(filled, step), *[np.isnan(values)] * step["flag"]]
        columns += [np.clip((filled - a) / (b - a), 0, 1) for a, b in itertools.pairwise(step["edges"])]
    return torch.tensor(np.column_stack(columns)).float()


def divergences(folder, certificate, prior, weights):
    """Repeats the draw. Returns l, and D as a function of alpha."""
    stated, (gaussian, note) = certificate["drawn"], read_tensors(folder / "drawn-gaussian.safetensors")
    posterior = hashlib.sha256(gaussian["w"].numpy().tobytes() + gaussian["s"].numpy().tobytes()).hexdigest()
    v, sigma, w, s = (gaussian[name].double().numpy() for name in ("v", "sigma", "w", "s"))
    same(float(sigma[0]), math.sqrt(prior["variance"]), "sigma")
    start = seed(certificate["seed"], "certified draw", stated["round"], posterior, stated["draw"])
    same(
        (posterior, start, stated["draw"] < certificate["draws"]),
        (stated["posterior"], stated["seed"], True),
        "the draw",
    )
    noise = ndtri(((words(start, len(w)) >> 12) + 0.5) / 2**52)
    h, sizes = w + s * noise, [weights[names[0]].numel() for names in note["parameters"]]

    def with_parameters(flat):
        pieces = zip(note["parameters"], torch.tensor(flat).float().split(sizes), strict=True)
        return weights | {name: piece.view(weights[name].shape) for names, piece in pieces for name in names}

    same(tensor_hash(with_parameters(h)), tensor_hash(weights), "the hash of the drawn weights")
    same(tensor_hash(with_parameters(v)), stated["prior"], "the hash of the prior")

    def renyi(alpha):
        a = alpha * sigma**2 + (1 - alpha) * s**2
        logarithm = np.log(a) - (2 - 2 * alpha) * np.log(s) - 2 * alpha * np.log(sigma)
        return np.sum(alpha * (w - v) ** 2 / (2 * a) - logarithm / (2 * (alpha - 1)))

    return np.sum(np.log(sigma / s) + (h - v) ** 2 / (2 * sigma**2) - noise**2 / 2), renyi


def payment(name, certificate, study, prior):
    """A network's delta and candidates."""

    def options(value):
        if not isinstance(value, dict):
            return [value]
        return value["values"] if "values" in value else list(itertools.product(*map(options, value.values())))

    grid = [
        dict(zip(study["prior"], each, strict=True))
        for each in itertools.product(*map(options, study["prior"].values()))
    ]
    trained = [each for each in grid if each["split"] and each["epochs"]]
    stated, share = certificate[name], 0.8 if trained else 0.05
    if name == "drawn":
        j = stated["round"]
        share = (1 - share) * (0.8 if j == 1 else 0.2 / (j * (j - 1))) / certificate["draws"]
    else:
        grid = {
            repr(each if each in trained and each["train_noise"] else each | {"variance": 0, "noise_on": 0})
            for each in grid
        }
    epochs = prior["epochs"] if prior["split"] and study["posterior"]["start"] != "last" else 1
    factor = 1 if epochs <= 1 else 2 if stated["prior_epoch"] == epochs else 2 * (epochs - 1)
    seal, studies = certificate.get("seal"), max(2 ** certificate["extra_bits"], certificate.get("seeds", 1))
    share *= (0.75 if seal["opening"] else 0.15) if seal else 1
    return share * certificate["delta"] / studies, float(len(grid) * factor)


def decided(outputs, threshold, positive):
    """`positive` is None where the threshold is one for abstaining."""
    if threshold is None:
        return outputs.argmax(1)
    if positive is not None:
        return np.where(outputs[:, positive] - outputs[:, 1 - positive] > threshold, positive, 1 - positive)
    ordered = np.sort(outputs)
    return np.where(ordered[:, -1] - logsumexp(ordered[:, :-1], axis=1) > threshold, outputs.argmax(1), ABSTAINS)


def measured(claim, decisions, outputs, threshold, truth, certificate, classes):
    """The statement's entries that come from the rows."""
    (targets, groups, subgroups), where, metric = truth, dict(claim["where"] or {}), claim["metric"]
    label, kept = where.pop("class", None), np.ones(len(targets), bool)
    for column, value in where.items():
        kept &= subgroups[column] == certificate["subgroups"][column].index(value)
    losses = decisions != targets
    if metric in ("recall", "precision", "false_positive_rate", "f1", "auroc"):
        own = classes.index(label or certificate["positive"])
        has, gets = targets == own, decisions == own
        kept &= {"recall": has, "precision": gets, "false_positive_rate": ~has, "f1": has | gets, "auroc": True}[metric]
        losses = decisions == own if metric == "false_positive_rate" else losses
    elif label:
        kept &= targets == classes.index(label)
    if metric == "auroc":
        odds = outputs[:, own] - logsumexp(np.delete(outputs, own, 1), axis=1)
        wrong = (1 - np.sign(odds[kept & has, None] - odds[kept & ~has])) / 2
        return {"rows": min(wrong.shape), "risk": wrong.mean()}
    if "class_rows" in claim:
        sizes = {name: int(np.sum(kept & (targets == number))) for number, name in enumerate(classes)}
        errors = [losses[kept & (targets == number)].mean() for number in range(len(classes))]
        return {"rows": sum(sizes.values()), "risk": np.mean(errors), "class_rows": sizes}
    if metric == "top_k_error":
        losses = (outputs >= outputs[np.arange(len(targets)), targets][:, None]).sum(1) > claim["k"]
    elif metric in ("coverage", "set_size") and classes:
        sets = softmax(outputs, axis=1) > (expit(threshold) if threshold > -20 else -1)
        losses = ~sets[np.arange(len(targets)), targets] if metric == "coverage" else sets.mean(1)
    elif metric == "coverage":
        losses = abs(decisions - targets) > threshold * (1 + 1e-5)  # the row on the margin has float32's rounding
    elif metric == "answered_error":
        kept &= decisions != ABSTAINS
    elif metric == "abstention":
        losses = decisions < 0
    elif metric == "miss":
        losses = abs(decisions - targets) > claim["tolerance"]
    elif not classes:
        e = abs(decisions - targets)
        c = np.minimum(e, certificate["huber_delta"] or 0)
        losses = {"squared": e**2, "absolute": e, "huber": c * (e - c / 2)}[certificate["loss"]]
        losses = np.minimum(losses, certificate["clip"]) / certificate["clip"]
    losses = losses[kept].astype(float)
    if groups is not None:
        losses = np.array([losses[groups[kept] == each].mean() for each in set(groups[kept])])
    entries = {"rows": len(losses), "risk": losses.mean() if len(losses) else 1.0}
    if metric == "set_size":
        entries["histogram"] = [(x, np.mean(losses == x)) for x in set(losses)]
    elif "histogram" in claim:
        points = (np.arange(129) / 128) ** 2
        entries["histogram"] = [(x, np.interp(losses, points, points == x).mean()) for x in points]
    return entries


def recompute_network(folder, name, certificate, study):
    stated, description = certificate[name], read_json(folder / f"{name}.json")
    prior, preprocessing = description["prior"], description["preprocessing"]
    classes = preprocessing["schema"]["classes"]
    inputs, targets, groups, subgroups, positions, sealed = read_rows(study, preprocessing["schema"], certificate)
    units = np.arange(len(targets)) if groups is None else groups
    prior_rows, rows = split_rows(units, sealed, certificate["seed"], study["data"]["test"], prior["split"])
    listed = read_tensors(folder / f"{name}-rows.safetensors")[0]["bound"]
    same(positions[rows].tolist(), listed.tolist(), "the list of bound rows")
    truth = (
        targets[rows],
        None if groups is None else groups[rows],
        {key: each[rows] for key, each in subgroups.items()},
    )

    weights, features = read_tensors(folder / f"{name}.safetensors")[0], folder / f"{name}-features.safetensors"
    version = certificate["versions"]["preprocessing"] if "versions" in certificate else 1
    encoded = preprocessed(inputs[rows], inputs[prior_rows], units[prior_rows], preprocessing, version)
    outputs = (
        outputs_of(encoded, prior, weights, read_tensors(features)[0] if features.exists() else {}).double().numpy()
    )
    requirement = next((each for each in stated["claims"] if "required" in each), {})
    required = requirement.get("metric")
    abstains, threshold = required in ("answered_error", "abstention"), stated.get("threshold")
    cut = None if required == "coverage" else threshold  # at which it decides
    positive = None if cut is None or abstains else classes.index(certificate["positive"])
    if classes:
        decisions = decided(outputs, cut, positive)
    else:
        decisions = outputs[:, 0] * preprocessing["target_scale"] + preprocessing["target_center"]

    log_ratio, renyi = divergences(folder, certificate, prior, weights) if name == "drawn" else (0.0, None)
    delta, candidates = payment(name, certificate, study, prior)
    declared = study["claims"] + [{"metric": "error"}] * ({"metric": "error"} not in study["claims"])
    is_by_class = "class" in (requirement.get("where") or {})
    sequence = required if required in ("recall", "false_positive_rate") and not is_by_class else None

    def true_class(claim):
        """The class that all of a statement's rows have, if there is one."""
        label = (claim["where"] or {}).get("class")
        if claim["metric"] == "false_positive_rate":
            return 1 - classes.index(label or certificate["positive"])
        if claim["metric"] == "recall":
            return classes.index(label or certificate["positive"])
        return classes.index(label) if label and claim["metric"] not in ("precision", "f1") else None

    def pays_for_the_grid(claim):
        if claim["metric"] in ("coverage", "set_size"):
            return "required" not in claim
        if cut is None or claim["metric"] in ("auroc", "top_k_error") or (sequence and "required" in claim):
            return False
        is_apart = sequence and name == "holdout" and groups is None
        return not (is_apart and true_class(claim) == 1 - true_class(requirement))

    def recomputed(claim, decisions, share):
        if "parts" in claim:
            return {"parts": [recomputed(each, decisions, share / len(claim["parts"])) for each in claim["parts"]]}
        return (
            claim
            | measured(claim, decisions, outputs, threshold, truth, certificate, classes)
            | {
                "delta": share,
                "candidates": candidates * (401 if pays_for_the_grid(claim) else 1),
                "divergence": renyi(claim["alpha"]) if claim["method"].startswith("renyi") else log_ratio,
            }
        )

    for claim in stated["claims"]:
        values = [len(classes if key == "class" else certificate["subgroups"][key]) for key in claim["where"] or {}]
        share = delta / len(declared) / math.prod(values)
        bound = bound_of(recomputed(claim, decisions, share))
        if sequence and claim.get("met"):
            sign = 1 if sequence == "recall" else -1
            beyond = bound_of(recomputed(claim, decided(outputs, round(threshold + sign / 10, 1), positive), share))
            is_last = sign * threshold == 20 or sign * beyond < sign * claim["required"]
            same(is_last and sign * claim["required"] <= sign * bound, True, "that the threshold is the last to pass")
            bound = claim["required"]
        if claim["metric"] == "coverage" and claim.get("met"):
            same(bound >= claim["required"], True, "that the coverage is reached")
            bound = claim["required"]
        # A regression's losses have the rounding of float32.
        same(float(bound), claim["bound"], f"the bound on {name}'s {claim['metric']}", 1e-9 if classes else 1e-5)
    same(stated["claims"][0]["bound"], stated["bound"], f"{name}'s bound")
    return len(stated["claims"])


def recompute(folder):
    """Raises AssertionError at the first difference. Returns how many statements agreed."""
    certificate = read_json(folder / "certificate.json")
    for name, stated in certificate["files"].items():
        same(hashlib.sha256((folder / name).read_bytes()).hexdigest(), stated, f"the hash of {name}")
    same(certificate[certificate["best"]]["bound"], certificate["bound"], "the best bound")
    study = YAML(typ="safe").load(folder / "study.yaml")
    return sum(recompute_network(folder, name, certificate, study) for name in ("drawn", "holdout"))


if __name__ == "__main__":
    print(*(recompute(Path(each)) for each in sys.argv[1:]))
    assert not [name for name in sys.modules if name.partition(".")[0] == "pbtune"]
