"""Matches the names of given weights to a module's, whatever wrapped the one or the other when it was saved."""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from pbtune.common.logs import note_once
from pbtune.data.versions import READERS
from pbtune.errors import InputError

Weights = Mapping[str, Tensor]

_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put into a name, at any depth


def start_from(module: nn.Module, weights: Weights, *, reader: int) -> None:
    """Load given weights. Only the last layer may lack them, as it does when the classes are new."""
    own = _Layout(module, whole=False)
    exact = {name: tensor for name, tensor in weights.items() if name in own.tensors and own.fits(name, tensor)}
    # Reader 1 left a wrapped last layer as it was built, and its stored priors started so.
    takes_exact = not READERS[reader].resolves_layer_names and own.accepts(exact)
    module.load_state_dict(exact if takes_exact else own.matched(weights), strict=False)


def load_whole(module: nn.Module, weights: Weights) -> None:
    """Load given weights, which must be all of the module's, and no larger network's."""
    try:
        module.load_state_dict(weights)  # torch also knows the names that its layers once had
    except RuntimeError:
        module.load_state_dict(_Layout(module, whole=True).matched(weights), strict=False)


class _Layout:
    """A module's tensors by name, and which of them a file must have."""

    def __init__(self, module: nn.Module, *, whole: bool) -> None:
        state = module.state_dict(keep_vars=True)
        self.tensors, self._whole = {name: each for name, each in state.items() if isinstance(each, Tensor)}, whole
        first_names = {id(each): name for name, each in reversed(self.tensors.items())}
        self._distinct = [name for name, each in self.tensors.items() if first_names[id(each)] == name]
        self._first = self._distinct[0] if self._distinct else ""
        last_layers = {name.rpartition(".")[0] for name in [*self._distinct[-1:], *list(self.tensors)[-1:]]}
        self._optional = {
            id(each)
            for name, each in self.tensors.items()
            if "num_batches" in name or (not whole and name.rpartition(".")[0] in last_layers)
        }

    def fits(self, name: str, tensor: Tensor) -> bool:
        return is_lazy(self.tensors[name]) or self.tensors[name].shape == tensor.shape

    def accepts(self, found: Weights) -> bool:
        return bool(found) and all(id(self.tensors[name]) in self._optional for name in self._lacking(found))

    def matched(self, weights: Weights) -> dict[str, Tensor]:
        """Return the weights under the module's names, whichever prefix the file or the module puts before them."""
        readings = {
            (prefix, start): self._renamed(weights, prefix, start)
            for prefix in self._file_prefixes(weights)
            for start in self._own_prefixes()
        }
        fitting = {key: self._fitting(weights, names) for key, names in readings.items()}
        accepted = {key: found for key, found in fitting.items() if self._is_enough(found, is_direct=key == ("", ""))}
        if not accepted:
            best = max(readings, key=lambda key: (len(fitting[key]), len(readings[key])))
            raise InputError(f"the weights do not fit the model: {self._misfit(weights, readings[best])}")
        (prefix, start), found = next(iter(accepted.items()))
        if rivals := list(dict.fromkeys(key[0] for key, other in accepted.items() if not _same(found, other))):
            if prefix or start:
                raise InputError(
                    f"the weights hold more than one network that fits the model, under {_listed([prefix, *rivals])}; "
                    "save the state dict of the one that you mean as a file of its own"
                )
            note_once(f"of the given weights, those without a prefix are used, and not those under {_listed(rivals)}")
        used = set(readings[prefix, start].values())
        if self._whole and (left := [name for name in weights if name.startswith(prefix) and name not in used]):
            raise InputError(f"the weights do not fit the model: it has no place for {_listed(left)}")
        return found

    def _is_enough(self, found: Weights, *, is_direct: bool) -> bool:
        """Tell whether the weights that were found are enough for the module.

        Under a prefix, a part of the last layer alone would fit by chance.
        """
        is_telling = not self._lacking(found) or any(id(self.tensors[name]) not in self._optional for name in found)
        return self.accepts(found) and (is_direct or is_telling)

    def _lacking(self, found: Weights) -> list[str]:
        """Name the tensors that `found` lacks. A tied tensor needs only one of its names."""
        filled = {id(self.tensors[name]) for name in found}
        return [name for name in self._distinct if id(self.tensors[name]) not in filled]

    def _fitting(self, weights: Weights, names: Mapping[str, str]) -> dict[str, Tensor]:
        return {own: weights[name] for own, name in names.items() if self.fits(own, weights[name])}

    def _own_prefixes(self) -> list[str]:
        return [start for start in _prefixes(self._first) if all(name.startswith(start) for name in self._distinct)]

    def _file_prefixes(self, weights: Weights) -> list[str]:
        """Return the prefixes that stand in the file before a name like the module's first.

        One that ends in a number is a layer of a larger network.
        """
        wanted = {_unwrapped(self._first.removeprefix(start)) for start in self._own_prefixes()}
        found = (each for name in weights for each in _prefixes(name) if _unwrapped(name[len(each) :]) in wanted)
        return list(dict.fromkeys(["", *(each for each in found if not each[:-1].rpartition(".")[2].isdigit())]))

    def _renamed(self, weights: Weights, prefix: str, start: str) -> dict[str, str]:
        """Map each of the module's names to the file's, where `prefix` in the file stands for `start` in the module."""
        given = {start + name.removeprefix(prefix): name for name in weights if name.startswith(prefix)}
        spare = [name for name in given if name not in self.tensors]
        counts = Counter(map(_unwrapped, spare))
        unwrapped = {_unwrapped(name): given[name] for name in spare if counts[_unwrapped(name)] == 1}
        names = {own: given.get(own) or unwrapped.get(_unwrapped(own)) for own in self.tensors}
        return {own: name for own, name in names.items() if name}

    def _misfit(self, weights: Weights, names: Mapping[str, str]) -> str:
        lacking = self._lacking(self._fitting(weights, names))
        lacking = [name for name in lacking if id(self.tensors[name]) not in self._optional] or lacking
        if own := next((name for name in lacking if name in names), None):
            found, wanted = tuple(weights[names[own]].shape), tuple(self.tensors[own].shape)
            return f"{names[own]!r} has the shape {found}, where the model's {own!r} has {wanted}"
        spare = [name for name in weights if name not in names.values()]
        return f"they lack {_listed(lacking)}" + (f", and have {_listed(spare)} instead" if spare else "")


def _prefixes(name: str) -> list[str]:
    return ["", *(name[: position + 1] for position, letter in enumerate(name) if letter == ".")]


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _same(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(
        each is second[name] or torch.equal(each, second[name]) for name, each in first.items()
    )


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
