"""Reads a certificate's files and its rows as docs/recompute.md says, with none of pbtune's code."""

import csv
import hashlib
import json
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
from safetensors import safe_open


def same(found, stated, what, tolerance=1e-9):
    is_near = isinstance(found, float) and math.isclose(found, stated, rel_tol=tolerance, abs_tol=1e-12)
    if not (is_near or found == stated):
        raise AssertionError(f"{what} is {found}, and the certificate states {stated}")


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def seed(*parts):
    return int(digest(*parts)[:16], 16) // 2


def words(start, count):
    return np.frombuffer(hashlib.shake_256(str(start).encode()).digest(8 * count), ">u8")


def tensor_hash(tensors):
    parts = (
        f"{name} {each.dtype} {list(each.shape)}".encode() + each.numpy().tobytes()
        for name, each in sorted(tensors.items())
    )
    return hashlib.sha256(b"".join(parts)).hexdigest()


def read_json(path):
    content = json.loads(path.read_text())
    content.pop("format")
    stated = content.pop("checksum")
    same(digest(content), stated, f"the checksum of {path.name}")
    return content


def read_tensors(path):
    with safe_open(path, "pt") as file:
        tensors, about = (
            {name: file.get_tensor(name) for name in list(file.keys())},
            json.loads(file.metadata()["pbtune"]),
        )
    same(digest(tensor_hash(tensors), about["note"]), about["checksum"], f"the checksum of {path.name}")
    return tensors, about["note"]


def code_of(text):
    if re.fullmatch(r"[\d.]+", text):
        text = f"{float(text):g}"
    text = text.lower() if text.lower() in ("true", "false") else text
    text = re.sub(r"(?<=\d{4}-\d\d-\d\d)T", " ", text).removesuffix(" 00:00:00")
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 12


def is_sealed(study, names):
    """Marks the rows of a data set that no opening has read before."""
    share = Fraction(str(study["data"]["sealed"]))
    hashed = (hashlib.sha256(f"{study['standing'].get('salt')}:{name}".encode()).digest() for name in names)
    return np.array([int.from_bytes(each[:8]) < share * 2**64 for each in hashed])


def read_rows(study, schema, certificate):
    """The study's inputs, targets, any groups, each column of subgroups, their positions, and which are sealed."""
    source, names, subgroups = study["data"]["source"], None, {}
    if source == "digits":
        from sklearn.datasets import load_digits

        inputs, labels = (digits := load_digits()).images[:, None].astype(np.uint8), digits.target
    elif source.endswith(".npz"):
        inputs, labels = np.load(source)["x"], np.load(source)["y"]
    else:
        with Path(source).open() as file:
            rows = [{name: cell.strip() for name, cell in row.items()} for row in csv.DictReader(file)]
        readers = [(each["name"], float if each["kind"] == "number" else code_of) for each in schema["columns"]]
        inputs = np.array(
            [[math.nan if row[name] in ("", "?") else read(row[name]) for name, read in readers] for row in rows], float
        )
        labels = [row[schema["target"]] for row in rows]
        if name := certificate["group"]:
            names = [row[name] for row in rows]
        for name, values in certificate["subgroups"].items():
            subgroups[name] = np.array([values.index(row[name] or "(missing)") for row in rows])
    targets = np.array([schema["classes"].index(str(each)) if schema["classes"] else float(each) for each in labels])
    sealed = is_sealed(study, names or range(len(targets)))
    positions = np.r_[np.flatnonzero(~sealed), np.flatnonzero(sealed & bool(study["standing"]["opening"]))]
    inputs, targets, numbers = inputs[positions], targets[positions], {}
    groups = names and np.array([numbers.setdefault(names[each], len(numbers)) for each in positions])
    subgroups = {name: values[positions] for name, values in subgroups.items()}
    described = {
        key: value
        for key, value in schema.items()
        if key not in ("dialect", "label_type") and (key, value) != ("transforms", None)
    }
    texts = [digest(described, len(targets), 0), *(digest(*each) for each in certificate["subgroups"].items())]
    arrays = [inputs, targets, *([] if groups is None else [groups]), *subgroups.values()]
    content = "".join(texts).encode() + b"".join(each.tobytes() for each in arrays)
    same(hashlib.sha256(content).hexdigest(), certificate["data"]["sha256"], "the data's hash")
    return inputs, targets, groups, subgroups, positions, sealed[positions]
