"""Seeded tables with and without dependence, copies and leaks. Each function varies the size, the task and the rest."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class Case:
    frame: pd.DataFrame
    regression: bool
    settings: dict = field(default_factory=dict)


def _inputs(random, rows, columns=None):
    return random.normal(size=(rows, columns or random.choice([3, 6, 12, 30])))


def _signal(random, inputs):
    return inputs @ random.normal(size=inputs.shape[1]) / np.sqrt(inputs.shape[1])


def _case(random, inputs, score, regression=None, **columns):
    regression = bool(random.integers(2)) if regression is None else regression
    cuts = np.quantile(score, [[0.5], [0.8], [0.3, 0.7]][random.integers(3)])
    frame = pd.DataFrame(inputs.round(4)).add_prefix("x")
    return Case(frame.assign(**columns, y=score if regression else np.digitize(score, cuts)), regression)


def _coded(random, numbers):
    hashes = random.choice(10**12, numbers.max() + 1, replace=False)[numbers]
    return [numbers, hashes, [f"P-{each:04}" for each in numbers], [f"h{each:x}" for each in hashes]][
        random.integers(4)
    ]


def _plain(random, regression=None):
    inputs = _inputs(random, random.choice([100, 400, 2000]))
    return _case(random, inputs, _signal(random, inputs) + random.normal(size=len(inputs)), regression)


def _shuffled(random, case):
    if random.integers(2):
        case.frame = case.frame.sample(frac=1, random_state=random)
    return case


def _who(random):
    people, visits = [(400, 2), (200, 4), (100, 20), (30, 60)][random.integers(4)]
    return np.repeat(np.arange(people), 1 + random.poisson(visits - 1, people) if random.integers(2) else visits)


def _by_person(random, case, *, is_ignored):
    case.settings = {"ignore": ("c",)} if is_ignored else {}
    return _shuffled(random, case)


def people_with_traits(random):
    who = _who(random)
    traits = _inputs(random, who.max() + 1)
    inputs = traits[who] + random.choice([0.03, 0.1, 0.3]) * random.normal(size=traits[who].shape)
    score = (random.integers(2) * _signal(random, traits) + random.normal(size=len(traits)))[who]
    return _by_person(random, _case(random, inputs, score, c=_coded(random, who)), is_ignored=random.integers(2))


def people_with_one_target(random):
    who = _who(random)
    case = _case(random, _inputs(random, len(who)), random.normal(size=who.max() + 1)[who], c=_coded(random, who))
    return _by_person(random, case, is_ignored=random.integers(2))


def ignored_people_with_an_effect(random):
    inputs = _inputs(random, len(who := _who(random)))
    score = _signal(random, inputs) + 2 * random.normal(size=who.max() + 1)[who] + random.normal(size=len(who))
    return _by_person(random, _case(random, inputs, score, c=_coded(random, who)), is_ignored=True)


def people_without_a_column(random):
    who = _who(random)
    traits = _inputs(random, who.max() + 1, random.choice([8, 12, 30]))
    inputs = traits[who] + random.choice([0.02, 0.1]) * random.normal(size=traits[who].shape)
    return _shuffled(random, _case(random, inputs, random.normal(size=len(traits))[who]))


def copies_of_a_rare_part(random):
    inputs = _inputs(random, 3000)
    case = _case(random, inputs, score := _signal(random, inputs) + random.normal(size=3000))
    is_rare = score > np.quantile(score, 0.995)
    if not case.regression:
        case.frame["y"] = is_rare.astype(int)
    case.frame = pd.concat(
        [case.frame, case.frame[is_rare].sample(random.integers(15, 45), replace=True, random_state=random)]
    )
    return _shuffled(random, case)


def saved_index(random):
    case = _plain(random)
    ordered = case.frame.sort_values("y").reset_index(drop=True)
    case.frame = ordered.sample(frac=random.choice([0.5, 1]), random_state=random).reset_index(names="c")
    return case


def filled_by_target(random):
    case = _plain(random)
    y = case.frame.y
    chosen = y > y.quantile(0.7) if case.regression else y == y.max()
    values = random.choice(list("abcdefg"), len(y)) if random.integers(2) else random.random(len(y))
    case.frame["c"] = pd.Series(values).where(chosen if random.integers(2) else ~chosen)
    return case


def recoded_target(random):
    case = _plain(random)
    y = case.frame.y.to_numpy()
    forms = [np.exp(y), 3 - 1000 * y] if case.regression else [y + random.random(len(y)) * 0.9, _coded(random, y)]
    case.frame["c"] = forms[random.integers(2)]
    return case


def ordinary_categories(random):
    """A country, an age and a postcode, each with a real effect."""
    rows = random.choice([300, 1000, 4000])
    shares, places = 1 / np.arange(1, 41) ** random.choice([0, 1, 2]), rows // random.choice([5, 20])
    country, age = random.choice(40, rows, p=shares / shares.sum()), random.integers(18, 90, rows)
    postcode, inputs = random.integers(places, size=rows), _inputs(random, rows)
    effects = [random.normal(size=40)[country], (age - 50) / 20, random.normal(size=places)[postcode]]
    score = _signal(random, inputs) + random.choice([0.3, 1], 3) @ effects + random.normal(size=rows)
    columns = {"country": _coded(random, country), "age": age, "postcode": _coded(random, postcode)}
    case = _case(random, inputs, score, **columns)
    case.settings = {"ignore": [(), (), ("country",), ("age",)][random.integers(4)]}
    return case


def places_with_coordinates(random):
    place = random.integers(200, size=2000)
    inputs = np.column_stack([random.normal(size=(200, 2))[place], _inputs(random, 2000)])
    score = np.sin(2 * inputs[:, 0]) + inputs[:, 1] + 0.3 * random.normal(size=2000)
    case = _case(random, inputs, score, c=_coded(random, place))
    case.settings = {"ignore": ("c",) * random.integers(2)}
    return case


def counts_and_gaps(random):
    rows = random.choice([30, 100, 400, 2000])
    common = random.normal(size=(rows, 1))
    inputs = random.poisson(np.exp(random.uniform(0, 4, 10) + random.random() * common)).astype(float)
    inputs[random.random(inputs.shape) < random.choice([0, 0.1, 0.5])] = np.nan
    return _case(random, inputs, common[:, 0] + 0.5 * random.normal(size=rows))


def few_possible_rows(random):
    rows, columns = random.choice([200, 1000, 4000]), random.choice([2, 5, 10, 20])
    common = random.normal(size=(rows, 1))
    cuts = [[0], [1.5], [-1, 0, 1]][random.integers(3)]
    inputs = np.digitize(random.random() * 1.5 * common + random.normal(size=(rows, columns)), cuts)
    return _case(random, inputs, common[:, 0] + random.normal(size=rows), regression=False)


def smooth_targets(random):
    """Few dimensions and little noise, so that neighbours are close and agree."""
    hidden = _inputs(random, random.choice([100, 400, 2000]), random.choice([2, 3]))
    inputs = np.tanh(hidden @ random.normal(size=(hidden.shape[1], 8)) / 2)
    return _case(random, inputs, np.sin(2 * hidden[:, 0]) + np.cos(2 * hidden[:, 1]))


def separate_classes(random):
    classes, size = [(5, 100), (10, 30), (50, 10)][random.integers(3)]
    y = random.integers(classes, size=classes * size)
    inputs = 3 * _inputs(random, classes, 12)[y] + _inputs(random, len(y), 12)
    return Case(pd.DataFrame(inputs).add_prefix("x").assign(y=y), regression=False)


def grouped_people(random):
    case = people_with_traits(random)
    case.settings["group"] = "c"
    return case


# Each with the id of the warning that it deserves. That warning names the column `c`, if there is one.
FAULTY = {
    people_with_traits: "shared-identifier",
    people_with_one_target: "shared-identifier",
    ignored_people_with_an_effect: "shared-identifier",
    people_without_a_column: "near-copies",
    copies_of_a_rare_part: "duplicate-rows",
    saved_index: "target-copy",
    filled_by_target: "target-copy",
    recoded_target: "target-copy",
}
SOUND = (
    ordinary_categories,
    places_with_coordinates,
    counts_and_gaps,
    few_possible_rows,
    smooth_targets,
    separate_classes,
    grouped_people,
)
