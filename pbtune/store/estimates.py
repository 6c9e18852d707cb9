"""The estimate.json of a study that ends without a certificate. It holds what was measured, and no bound."""

from collections.abc import Mapping

from pbtune.certification.metrics import Side
from pbtune.certification.statements import NetworkKind
from pbtune.common.caveats import Caveat
from pbtune.store.certificates import CertifiedData, PriorChoice, StudyResult
from pbtune.store.records import Record


class MeasuredClaim(Record):
    """The value of a claim's metric on the rows that chose the network."""

    metric: str
    where: dict[str, str] | None
    value: float | None
    rows: int
    goal: bool = False
    side: Side = "upper"
    met: bool | None = None  # whether the search took the requirement for met


class MeasuredNetwork(PriorChoice):
    """One network, with its risk on the `m` bound units."""

    split: float
    m: int
    threshold: float | None
    empirical_risk: float
    test_risk: float | None
    claims: list[MeasuredClaim]

    @classmethod
    def of(cls, result: StudyResult) -> "MeasuredNetwork":
        claims = [
            MeasuredClaim(
                metric=each.metric,
                where=each.where,
                value=each.estimate,
                rows=each.rows,
                goal=each.goal,
                side=each.side,
                met=each.met,
            )
            for each in result.claims
        ]
        return cls.model_validate({name: getattr(result, name) for name in cls.model_fields} | {"claims": claims})


class Estimate(Record):
    """What a later study on some rows ends with. `estimate` is the best network's measured risk."""

    name: str
    best: NetworkKind
    estimate: float
    loss: str
    clip: float | None
    group: str | None
    subgroups: dict[str, tuple[str, ...]]
    drawn: MeasuredNetwork
    holdout: MeasuredNetwork
    rounds: int
    trials: int
    data: CertifiedData
    caveats: list[Caveat]
    pbtune: str
    files: dict[str, str]

    @property
    def networks(self) -> Mapping[NetworkKind, MeasuredNetwork]:
        return {NetworkKind.DRAWN: self.drawn, NetworkKind.HOLDOUT: self.holdout}
