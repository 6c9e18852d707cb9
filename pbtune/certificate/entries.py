"""The entries of certificate.json that follow from the settings and the networks. Writing and verifying share them."""

from collections.abc import Iterable
from dataclasses import asdict

from pbtune.certification.assumptions import Circumstances, assumptions_of
from pbtune.certification.claim_set import Vocabulary, positive_class
from pbtune.common.caveats import Assumption
from pbtune.common.usercode import is_reference
from pbtune.config.spec import Spec
from pbtune.store.certificates import Declarations, Headline, SealEntry, StudyNetworks, StudyResult
from pbtune.theory.losses import unclipped_bound
from pbtune.training.hyperparameters import TRAINING_CODE
from pbtune.training.model_sources import backbone_files_of


def declarations(spec: Spec, vocabulary: Vocabulary) -> Declarations:
    loss = spec.certified_loss
    return Declarations(
        name=spec.name,
        seed=spec.seed,
        task=spec.task.name,
        loss=loss.name,
        clip=spec.task.clip,
        huber_delta=loss.huber_delta if loss.name == "huber" else None,
        second_moment=_second_moment(spec),
        delta=spec.certificate.delta,
        extra_bits=spec.certificate.extra_bits,
        priors=spec.num_priors,
        draws=spec.certificate.draws,
        group=spec.data.group_name,
        positive=positive_class(spec.data.positive, vocabulary.classes, spec.claims),
        subgroups={column: vocabulary.subgroups[column] for column in spec.subgroup_columns},
        versions=asdict(spec.versions),
        seeds=spec.standing.seeds,
        seal=SealEntry(share=spec.data.sealed, opening=spec.standing.opening) if spec.data.sealed else None,
    )


def headline(spec: Spec, results: StudyNetworks) -> Headline:
    best, moment = results.best_kind(), _second_moment(spec)
    bound = results.networks[best].bound
    unclipped = moment and unclipped_bound(bound, clip=spec.certified_loss.clip, second_moment=moment)
    return Headline(best=best, bound=bound, unclipped_bound=unclipped)


def assumptions(spec: Spec, *, pretrained: bool) -> list[Assumption]:
    named = (text or "" for key in ("model", "backbone", *TRAINING_CODE) for text in spec.prior.values(key))
    return assumptions_of(
        Circumstances(
            is_opening=bool(spec.standing.opening),
            extra_bits=spec.certificate.extra_bits,
            own_model=any(map(is_reference, named)),
            own_data=is_reference(spec.data.source),
            pretrained=pretrained,
            loss=spec.certified_loss.name,
            second_moment=_second_moment(spec),
            group=spec.data.group_name,
            subgroups=bool(spec.subgroup_columns),
            own_metric=any(is_reference(each.metric) for each in spec.claims),
            pixel_range=spec.data.pixel_range is not None,
        )
    )


def backbone_files(spec: Spec, networks: Iterable[StudyResult]) -> set[str]:
    """Name the study's frozen files that these networks cannot be built without, such as a text encoder's."""
    priors = (spec.settings_at(each.params)[0] for each in networks)
    return {name for each in priors for name in backbone_files_of(each, for_text=bool(spec.data.text))}


def _second_moment(spec: Spec) -> float | None:
    return spec.loss.second_moment if spec.loss else None
