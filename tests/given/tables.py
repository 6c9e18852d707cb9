"""Rows and pipelines for the tests of other people's models."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pbtune

RECALL = [{"metric": "recall", "at_least": 0.8}, "false_positive_rate"]


def parcels(seed, routes=("air", "rail", "road"), rows=240):
    """Parcels, whose route matters most to whether they are `late`."""
    random = np.random.default_rng(seed)
    route, weight, stops = random.integers(3, size=rows), random.normal(9, 2, rows), random.integers(30, size=rows)
    delay = np.array([3, -3, 0])[route] + (weight - 9) + (stops - 15) / 10 + random.normal(0, 0.4, rows)
    columns = {"weight": weight.round(4), "route": [routes[each] for each in route], "stops": stops}
    return pd.DataFrame(columns).assign(late=(delay > 0).astype(int))


def inputs(table):
    return table.drop(columns="late")


def pipeline(table, last=None):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["route"]), remainder=StandardScaler())
    return make_pipeline(encoder, last or LogisticRegression()).fit(inputs(table), table["late"])


def saved(table, path, **options):
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False, **options)
    return path


def certify(folder, rows, model=None, **options):
    """Each call is a first try, in a workspace of its own."""
    out = folder / f"out{len(list(folder.iterdir()))}"
    return pbtune.certify(rows, model=model, out=out, workspace=f"{out}-runs", **{"target": "late"} | options)


def error_of(result):
    return result.certificate["given"]["empirical_risk"]


def share_wrong(predicted, table):
    return float((np.asarray(predicted).reshape(-1) != table["late"].to_numpy()).mean())
