"""What the trials of one study share in one process: its settings, data, code and storage, on one device."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from weakref import WeakSet

import numpy as np
import torch
from torch import nn

from pbtune.certification.claim_set import Terms
from pbtune.certification.metrics import Sample
from pbtune.common.hashing import digest
from pbtune.config.spec import Spec, read_spec
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import Preprocessing, fit
from pbtune.data.rows import BoundRows, PriorRows, RowSource, TestRows, TrainingRows, resident
from pbtune.data.split import Partition, partition
from pbtune.errors import DamagedFileError
from pbtune.gaussian.weights import load_tensors, tensors_of
from pbtune.store import layout
from pbtune.store.array_cache import ArrayCache
from pbtune.store.certificates import NetworkDescription
from pbtune.store.study_store import StudyStore
from pbtune.store.tensors import create_tensors, read_tensors
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import Network, build_network, has_frozen_published_backbone
from pbtune.training.text_encoder import scaling_rows, table_inputs
from pbtune.trial.cached_data import cached_dataset
from pbtune.trial.frozen_tensors import FrozenTensors
from pbtune.trial.shared_features import shared_features

_SHARED_IMAGES, _SHARED_TEXTS = 1024, 4096  # the rows that a worker takes at a time


@dataclass(frozen=True)
class PreparedData:
    """One setting's untrained network, and the rows as that network takes them."""

    settings: PriorSettings
    network: Network
    prior_rows: PriorRows
    bound_rows: BoundRows
    training_rows: TrainingRows
    test_rows: TestRows
    bound_sample: Sample
    test_sample: Sample


@dataclass
class TrialContext:
    spec: Spec
    dataset: Dataset
    sources: ModelSources
    store: StudyStore
    device: torch.device
    _fitted: dict[tuple[float, int], Preprocessing] = field(default_factory=dict)
    _pinned: WeakSet[nn.Module] = field(default_factory=WeakSet)

    @classmethod
    def open(cls, store: StudyStore, device: torch.device) -> "TrialContext":
        """Open the context of a study whose data `cache_dataset` has put in place."""
        dataset = cached_dataset(store)
        sources = ModelSources(store.storage.local_root(layout.CODE, layout.WEIGHTS))
        return cls(read_spec(store.settings()), dataset, sources, store, device)

    @cached_property
    def partition(self) -> Partition:
        return partition(self.dataset, self.spec.seed, self.spec.data.test)

    @cached_property
    def frozen(self) -> FrozenTensors:
        return FrozenTensors(self.store)

    @property
    def terms(self) -> Terms:
        """Return the study's terms. They are made anew each time, so that a user's metric is too."""
        return self.spec.terms(self.spec.vocabulary(self.dataset), self.sources)

    def network(self, settings: PriorSettings) -> Network:
        """Build a new, untrained network, with the preprocessing of its split."""
        if self.spec.standing.inherits:
            return self._inherited_network(settings)
        split, bins, standardize = settings.split, settings.bins, self.spec.data.standardize
        if (split, bins) not in self._fitted:
            version = self.spec.versions.preprocessing
            fitted = fit(self.dataset, self.partition, split, standardize=standardize, bins=bins, version=version)
            self._fitted[split, bins] = fitted
        preprocessing, seed, reader = self._fitted[split, bins], self.spec.seed, self.spec.versions.reader
        if self.dataset.texts is not None:
            rows = scaling_rows(self.partition, split, standardize=standardize)
            features = self._text_features(settings)[rows]
            preprocessing = self.sources.text_encoder(settings, self.device).with_steps(
                preprocessing, features, standardize
            )
        return build_network(settings, preprocessing, self.sources, seed=seed, device=self.device, reader=reader)

    def _inherited_network(self, settings: PriorSettings) -> Network:
        """Build the drawn network that an opening certifies as it is, with the preprocessing that it came with."""
        description = self.store.read(NetworkDescription, f"{layout.INHERITED}.json")
        tensors = read_tensors(self.store, f"{layout.INHERITED}.safetensors")
        if description is None or tensors is None:
            raise DamagedFileError(self.store.describe(layout.INHERITED), "it is missing")
        seed, reader = self.spec.seed, self.spec.versions.reader
        preprocessing = description.preprocessing
        network = build_network(settings, preprocessing, self.sources, seed=seed, device=self.device, reader=reader)
        load_tensors(network.module, tensors)
        return network

    def prepare(self, settings: PriorSettings) -> PreparedData:
        network = self.network(settings)
        if network.fixed_map is not None and network.fixed_map not in self._pinned:
            self._pin_fixed_map(network.fixed_map, digest(settings.fixed_map, network.preprocessing.shape)[:20])
            self._pinned.add(network.fixed_map)
        inputs = resident(self._encoded(network, settings), self.device)
        targets, rows = torch.from_numpy(self.dataset.targets), self.partition
        return PreparedData(
            settings,
            network,
            PriorRows(inputs, targets, rows.prior_rows(settings.split), self.device),
            BoundRows(inputs, targets, rows.bound_rows(settings.split), self.device),
            TrainingRows(inputs, targets, rows.training, self.device),
            TestRows(inputs, targets, rows.test, self.device),
            Sample.of(self.dataset, rows.bound_rows(settings.split)),
            Sample.of(self.dataset, rows.test),
        )

    def _pin_fixed_map(self, fixed_map: nn.Module, key: str) -> None:
        """Store the fixed map's tensors, or load those that are stored already.

        Two machines may round a random map differently. The first one built is the study's.
        """
        name = layout.fixed_map_file(key)
        stored = read_tensors(self.store, name)
        if stored is None:
            built = tensors_of(fixed_map)
            if create_tensors(self.store, name, built, elsewhere=self.frozen.places_of(built)):
                return
        if stored is None and (stored := read_tensors(self.store, name)) is None:
            raise DamagedFileError(self.store.describe(name), "it is there, and cannot be read")
        load_tensors(fixed_map, stored)

    def _encoded(self, network: Network, settings: PriorSettings) -> np.ndarray | RowSource:
        """Return the rows as the module takes them. Only a fixed map's features are worth a file."""
        raw, preprocessing = self.dataset.inputs, network.preprocessing
        read = preprocessing.row_reader(self.dataset)
        if network.text_encoder is not None:
            features = self._text_features(settings)
            return RowSource(lambda rows: table_inputs(preprocessing, read(rows), features[rows]), len(raw))
        if network.fixed_map is None:
            return RowSource(lambda rows: preprocessing.apply(read(rows)), len(raw)) if preprocessing.steps else raw

        def chunks(part: slice) -> Iterator[np.ndarray]:
            start, stop, _ = part.indices(len(raw))
            for first in range(start, stop, size := network.chunk_rows):
                yield network.encode(read(slice(first, min(first + size, stop))))

        name = self._cache_name("encoded", settings, [asdict(step) for step in preprocessing.steps])
        if has_frozen_published_backbone(settings):
            return shared_features(self.store, name, len(raw), _SHARED_IMAGES, lambda part: np.vstack([*chunks(part)]))
        return ArrayCache(self.store.storage).fill_once(name, len(raw), lambda: chunks(slice(None)))

    def encode_texts(self) -> None:
        """Compute and store the features of all texts, for each encoder that the study may use."""
        for settings in self.spec.prior.examples((), always=("backbone", "weights")):
            self._text_features(settings)

    def _text_features(self, settings: PriorSettings) -> np.ndarray:
        """Return the features of all texts. They are not yet scaled, so all splits share them."""
        texts, encoder = self.dataset.texts, self.sources.text_encoder(settings, self.device)
        assert texts is not None
        name, rows = self._cache_name("texts", settings, []), len(self.dataset.targets)
        return shared_features(self.store, name, rows, _SHARED_TEXTS, lambda part: encoder.features(texts.at(part)))

    def _cache_name(self, kind: str, settings: PriorSettings, steps: object) -> str:
        """Name the cached features.

        A machine's cache may outlive a study, so the name holds all that the features depend on.
        """
        manifest, made_by = self.store.manifest, settings.fixed_map or settings.backbone
        return f"{kind}-{digest(manifest.id, manifest.data.sha256, manifest.files, steps, made_by)[:20]}"
