"""Seeded tables whose rows are independent, and tables whose rows are not. Each varies its size, task and noise."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class Table:
    """A synthetic table.

    `frame` has the target `y`. `new` has rows of new people or of later times, where the rows are dependent.
    """

    frame: pd.DataFrame
    regression: bool
    settings: dict = field(default_factory=dict)
    new: pd.DataFrame | None = None


def _inputs(random, rows, columns=None):
    return random.normal(size=(rows, columns or random.choice([3, 6, 12, 30])))


def _signal(random, inputs):
    return inputs @ random.normal(size=inputs.shape[1]) / np.sqrt(inputs.shape[1])


def _table(random, inputs, score, regression=None, **columns):
    regression = bool(random.integers(2)) if regression is None else regression
    cuts = np.quantile(score, [[0.5], [0.8], [0.3, 0.7]][random.integers(3)])
    frame = pd.DataFrame(inputs.round(4)).add_prefix("x")
    return Table(frame.assign(**columns, y=score if regression else np.digitize(score, cuts)), regression)


def _coded(random, numbers):
    """Return the same values as numbers, hashes or texts."""
    hashes = random.choice(10**12, numbers.max() + 1, replace=False)[numbers]
    forms = [numbers, hashes, [f"P-{each:04}" for each in numbers], [f"h{each:x}" for each in hashes]]
    return forms[random.integers(4)]


def plain(random):
    inputs = _inputs(random, random.choice([100, 400, 2000, 6000]), random.choice([1, 2, 3, 6, 12, 30]))
    return _table(random, inputs, _signal(random, inputs) + random.choice([0.05, 1]) * random.normal(size=len(inputs)))


def ordinary_categories(random):
    """Make a table with a country, an age and a postcode, each with a real effect."""
    rows = random.choice([300, 1000, 4000])
    shares, places = 1 / np.arange(1, 41) ** random.choice([0, 1, 2]), rows // random.choice([5, 20])
    country, age = random.choice(40, rows, p=shares / shares.sum()), random.integers(18, 90, rows)
    postcode, inputs = random.integers(places, size=rows), _inputs(random, rows)
    effects = [random.normal(size=40)[country], (age - 50) / 20, random.normal(size=places)[postcode]]
    score = _signal(random, inputs) + random.choice([0.3, 1], 3) @ effects + random.normal(size=rows)
    table = _table(random, inputs, score, country=_coded(random, country), age=age, postcode=_coded(random, postcode))
    table.settings = {"ignore": [(), (), ("country",), ("age",)][random.integers(4)]}
    return table


def counts_and_gaps(random):
    rows = random.choice([30, 100, 400, 2000])
    common = random.normal(size=(rows, 1))
    inputs = random.poisson(np.exp(random.uniform(0, 4, 10) + random.random() * common)).astype(float)
    inputs[random.random(inputs.shape) < random.choice([0, 0.1, 0.5])] = np.nan
    return _table(random, inputs, common[:, 0] + 0.5 * random.normal(size=rows))


def few_possible_rows(random):
    """Make a table whose rows repeat by chance. The target is noisy, or an exact and rough function of them."""
    rows, columns = random.choice([200, 1000, 4000]), random.choice([2, 5, 10, 20])
    common = random.normal(size=(rows, 1))
    cuts = [[0], [1.5], [-1, 0, 1]][random.integers(3)]
    inputs = np.digitize(random.random() * 1.5 * common + random.normal(size=(rows, columns)), cuts)
    score = common[:, 0] + random.normal(size=rows) if random.integers(2) else np.sin(5 * _signal(random, inputs))
    table = _table(random, inputs, score, regression=False)
    table.frame.loc[0, "y"] = -1  # so that there are two classes, whatever the cuts
    return table


def blank_forms(random):
    """Make a table in which up to 30% of the rows are one and the same."""
    table = plain(random)
    is_blank = random.random(len(table.frame)) < random.choice([0.05, 0.3])
    table.frame.loc[is_blank] = 0
    return table


def smooth_targets(random):
    """Make a table with few dimensions and no noise, so that neighbours are close and agree."""
    hidden = _inputs(random, random.choice([100, 400, 2000]), random.choice([2, 3]))
    inputs = np.tanh(hidden @ random.normal(size=(hidden.shape[1], 8)) / 2)
    return _table(random, inputs, np.sin(2 * hidden[:, 0]) + np.cos(2 * hidden[:, 1]))


def separate_classes(random):
    classes, size = [(5, 100), (10, 30), (50, 10), (100, 30)][random.integers(4)]
    y = random.integers(classes, size=classes * size)
    inputs = random.choice([1, 3]) * _inputs(random, classes, 12)[y] + _inputs(random, len(y), 12)
    return Table(pd.DataFrame(inputs).add_prefix("x").assign(y=y), regression=False)


def in_some_order(random, table):
    """Return the table as it was drawn, or sorted by its target, by one column, or by all of them."""
    columns = list(table.frame.columns)
    keys = [[], ["y"], [random.choice(columns)], columns][random.integers(4)]
    table.frame = table.frame.sort_values(keys, kind="stable", ignore_index=True)
    return table


def _who(random):
    """Draw each row's person, for twice as many people as the table will have."""
    people, visits = [(400, 2), (200, 4), (100, 20), (30, 60), (2000, 5)][random.integers(5)]
    sizes = 1 + random.poisson(visits - 1, 2 * people) if random.integers(2) else visits
    return np.repeat(np.arange(2 * people), sizes)


def _halved(random, table, who, *, shuffle=True):
    """Keep the later people or times as the new rows."""
    is_new = who > who.max() / 2
    table.frame, table.new = table.frame[~is_new], table.frame[is_new]
    if shuffle and random.integers(2):
        table.frame = table.frame.sample(frac=1, random_state=random)
    return table


def _with_traits(random, who):
    traits = _inputs(random, who.max() + 1)
    inputs = traits[who] + random.choice([0.03, 0.1, 0.3]) * random.normal(size=traits[who].shape)
    return inputs, (random.integers(2) * _signal(random, traits) + random.normal(size=len(traits)))[who]


def people_in_a_column(random):
    who = _who(random)
    table = _table(random, *_with_traits(random, who), c=_coded(random, who))
    table.settings = {"ignore": ("c",) * random.integers(2)}
    return _halved(random, table, who)


def people_in_file_names(random):
    who = _who(random)
    form = ["P{0:03}_take{1}.wav", "rec/{0}/{1}.png", "{2}-s{0}-{1}", "S{0}T{1}"][random.integers(4)]
    names = [form.format(person, row, row % 3) for row, person in enumerate(who)]
    table = _table(random, *_with_traits(random, who), c=names)
    table.settings = {"ignore": ("c",)}
    return _halved(random, table, who)


def people_without_a_column(random):
    who = _who(random)
    return _halved(random, _table(random, *_with_traits(random, who)), who)


def speakers(random):
    """Make a table of speakers, each of whom says every word in a way of their own."""
    count, words = 2 * random.choice([8, 15, 40]), random.choice([3, 10])
    who, word = np.divmod(np.repeat(np.arange(count * words), random.choice([4, 10])), words)
    accents = random.normal(0, 0.7, (count, words, 8))[who, word]
    inputs = random.normal(0, 0.6, (words, 8))[word] + accents + random.normal(0, 0.25, accents.shape)
    frame = pd.DataFrame(inputs.round(3)).add_prefix("x").assign(c=_coded(random, who), y=word)
    return _halved(random, Table(frame, False, {"ignore": ("c",) * random.integers(2)}), who)


def weighings(random):
    """Make a table of animals that grow at their own rates, and that no input but their number tells apart."""
    count, days = 2 * random.choice([30, 50, 100]), random.choice([6, 12])
    who, day = np.divmod(np.arange(count * days), days)
    diet = random.integers(4, size=count)[who]
    weight = 40 + (5 + diet / 2) * (2 + day) * random.lognormal(0, 0.25, count)[who] + random.normal(size=len(who))
    frame = pd.DataFrame({"age": day, "diet": diet, "c": _coded(random, who), "y": weight.round(1)})
    return _halved(random, Table(frame, True), who)


def copies(random):
    """Make a table in which all the rows are repeated, or are drawn again with replacement."""
    inputs = _inputs(random, 2 * random.choice([100, 300, 3000]))
    table = _table(random, inputs, _signal(random, inputs) + random.normal(size=len(inputs)))
    times = random.choice([2, 3, 5])
    who = np.repeat(np.arange(len(inputs)), times if random.integers(2) else random.poisson(times, len(inputs)))
    table.frame = table.frame.iloc[who]
    return _halved(random, table, who)


def series(random):
    """Make a table whose inputs drift, and whose target is their next move. It may have a date."""
    rows, lead = 2 * random.choice([500, 2000, 8000]), random.choice([10, 30])
    walk = np.cumsum(_inputs(random, rows + lead, random.choice([3, 5, 12])), axis=0)
    table = _table(random, walk[:rows], walk[lead:, 0] - walk[:rows, 0])
    if has_date := random.integers(2):
        table.frame["c"] = pd.date_range("1980-01-01", periods=rows).strftime(
            ["%Y-%m-%d", "%d/%m/%Y"][random.integers(2)]
        )
        table.settings = {"ignore": ("c",)}
    return _halved(random, table, np.arange(rows), shuffle=has_date)


INDEPENDENT = (
    plain,
    ordinary_categories,
    counts_and_gaps,
    few_possible_rows,
    blank_forms,
    smooth_targets,
    separate_classes,
)
DEPENDENT = (people_in_a_column, people_in_file_names, people_without_a_column, speakers, weighings, copies, series)
