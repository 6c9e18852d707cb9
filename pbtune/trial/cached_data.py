"""A study's data as arrays in its cache, from where every worker maps it."""

import numpy as np

from pbtune.data.annotations import Annotation
from pbtune.data.dataset import Dataset, Schema, chunks_of
from pbtune.data.texts import Texts
from pbtune.store.array_cache import ArrayCache
from pbtune.store.records import StudyData
from pbtune.store.study_store import StudyStore
from pbtune.trial.shared_features import forget_claims


def cache_dataset(store: StudyStore, dataset: Dataset) -> None:
    cache = ArrayCache(store.storage)
    spellings = {"spellings": dataset.spellings} if _has_categories(dataset.schema) else {}
    positions = {} if dataset.positions is None else {"positions": dataset.positions}
    for name, array in (dataset.arrays() | spellings | positions).items():
        cache.write(name, len(array), chunks_of(array))
        cache.push(name)
    forget_claims(store)


def pull_dataset(store: StudyStore) -> None:
    """Bring the cached data to a machine that did not read it."""
    facts = store.manifest.data
    groups = [] if facts.training_groups is None else ["groups"]
    texts = ["texts", "text-ends"] if facts.row_schema.text_positions else []
    spellings = ["spellings"] if _has_categories(facts.row_schema) else []
    subgroups = _subgroup_arrays(facts).values()
    positions = ["positions"] if facts.has_positions else []
    ArrayCache(store.storage).pull(["inputs", "targets", *groups, *texts, *spellings, *subgroups, *positions])


def cached_dataset(store: StudyStore) -> Dataset:
    cache, facts = ArrayCache(store.storage), store.manifest.data
    return Dataset(
        inputs=cache.map("inputs"),
        targets=np.array(cache.map("targets")),
        schema=facts.row_schema,
        given_test_rows=facts.given_test_rows,
        positions=cache.map("positions") if facts.has_positions else None,
        opened_units=facts.opened_units,
        texts=Texts(cache.map("texts"), cache.map("text-ends")) if facts.row_schema.text_positions else None,
        spellings=np.array(cache.map("spellings")) if _has_categories(facts.row_schema) else np.empty((0, 3)),
        groups=None if facts.training_groups is None else Annotation((), cache.map("groups")),
        subgroups={
            column: Annotation(facts.subgroups[column], cache.map(name))
            for column, name in _subgroup_arrays(facts).items()
        },
    )


def _has_categories(schema: Schema) -> bool:
    return any(column.kind == "category" for column in schema.columns)


def _subgroup_arrays(facts: StudyData) -> dict[str, str]:
    return {column: f"subgroups-{position}" for position, column in enumerate(facts.subgroups)}
