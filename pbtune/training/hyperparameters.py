"""The `prior` and `posterior` sections of a study file, with one value for each key.

A prior's identity leaves out the keys that have their default here, so that a new key does not change
the stored priors. These defaults therefore never change.
"""

from dataclasses import asdict, dataclass
from pathlib import PurePath
from typing import Any

from pbtune.common.fields import setting
from pbtune.common.hashing import digest
from pbtune.models.registry import FEATURE_MAPS, MODELS
from pbtune.theory.objectives import GIBBS, OBJECTIVES
from pbtune.theory.surrogates import SURROGATES, UNBOUNDED_SURROGATE
from pbtune.theory.tail_objective import TAIL_MODELS
from pbtune.training.optimizers import OPTIMIZERS, SCHEDULES

MAX_EPOCHS = 100_000
TRAINING_CODE = ("surrogate", "optimizer", "schedule", "augment", "step")  # the prior's keys that may name code
LIGHTNING_STEP, LIGHTNING_OPTIMIZER = "training_step", "configure_optimizers"
_PRECISIONS = ("auto", "float32", "bfloat16")
_PRECISION = "For training only. `auto` is bfloat16 for convolutional networks where the hardware has it."


@dataclass(frozen=True, kw_only=True)
class PriorSettings:
    split: float = setting(0.5, "The share of the training rows that are prior rows.", ge=0, lt=1)
    variance: float = setting(1e-5, "The variance of each weight.", ge=1e-20, le=1e12)
    noise_on: tuple[str, ...] = setting(
        (), "The parameters that get noise: submodules, globs, `head` or `adapters`. Default: all that are trained."
    )
    model: str = setting("mlp", f"{', '.join(f'`{name}`' for name in MODELS)}, `module:factory` or `file.py:factory`.")
    model_args: dict[str, Any] = setting({}, "Arguments of the model's factory.")
    bins: int = setting(
        0, "Each of a table's numbers is also encoded piecewise-linearly, on at most this many bins.", ge=0, le=1024
    )
    features: str = setting("none", "A fixed feature map before the model.", choices=FEATURE_MAPS)
    feature_args: dict[str, Any] = setting({}, "Arguments of the feature map.")
    backbone: str | None = setting(
        None,
        "`hf/NAME`, `hf/FOLDER`, `timm/NAME`, `torchvision/NAME` or a factory, on whose outputs `model` is the head. "
        "Default with `data.text`: `hf/sentence-transformers/all-MiniLM-L6-v2`.",
    )
    backbone_size: int | None = setting(
        None, "The side at which a published backbone sees images. Default: its own.", ge=8, le=1024
    )
    frozen: bool = setting(True, "Whether the backbone stays as it is; if not, it is fine-tuned.")
    lora: dict[str, Any] = setting(
        {}, "Fine-tune the backbone through adapters alone: their `rank`, and optionally `alpha` and `layers`."
    )
    weights: str | None = setting(
        None, "A safetensors or torch file to start from: the backbone's if there is one, else the model's."
    )
    weights_never_saw_data: bool = setting(
        False, "Your statement that pretrained weights were made without any of these rows."
    )
    train_only: tuple[str, ...] = setting((), "The parameters to train, named as in `noise_on`. Default: all.")
    seed: int = setting(0, "Another start for otherwise equal priors.", ge=0)
    epochs: int = setting(10, "Each epoch gives one prior. At split 0 there are none.", ge=0, le=MAX_EPOCHS)
    steps: int | None = setting(
        None, "The length of the training, shared out among the epochs. Without, an epoch is one pass.", ge=1, le=10**9
    )
    lr: float = setting(3e-3, "The peak learning rate.", gt=0, le=1e30)
    batch_size: int = setting(128, "Rows in a batch.", ge=1)
    accumulate: int = setting(1, "Batches whose gradients are averaged for one step.", ge=1, le=100_000)
    clip_gradients: float | None = setting(None, "The largest norm that the gradient may have.", gt=0)
    optimizer: str = setting("adamw", "The optimiser.", choices=(*OPTIMIZERS, LIGHTNING_OPTIMIZER), or_code=True)
    optimizer_args: dict[str, Any] = setting({}, "Arguments of the optimiser.")
    schedule: str = setting("one-cycle", "The course of the learning rate.", choices=SCHEDULES, or_code=True)
    schedule_args: dict[str, Any] = setting({}, "Arguments of your own scheduler.")
    schedule_every: str = setting("step", "When the scheduler moves on.", choices=("step", "epoch"))
    weight_decay: float = setting(0.01, "A built-in optimiser's weight decay, on matrices and kernels alone.", ge=0)
    augment: str | None = setting(None, "Changes each training batch's inputs and targets.", or_code=True)
    augment_args: dict[str, Any] = setting({}, "Arguments of `augment`.")
    step: str | None = setting(
        None,
        "Gives a batch's loss from the module, the inputs and the targets.",
        choices=(LIGHTNING_STEP,),
        or_code=True,
    )
    step_args: dict[str, Any] = setting({}, "Arguments of `step`.")
    surrogate: str = setting(UNBOUNDED_SURROGATE, "A classifier's training loss.", choices=SURROGATES, or_code=True)
    label_smoothing: float = setting(0.0, "Label smoothing, with `cross-entropy`.", ge=0, lt=1)
    class_weights: str = setting(
        "auto",
        "`balanced` gives each class of the prior rows the same weight in training. `auto` does so if the goal or the "
        "requirement is about a class.",
        choices=("auto", "balanced", "none"),
    )
    train_noise: bool = setting(True, "Train with weight noise. Without, all variances share one training.")
    shift: int = setting(0, "Move training images by up to this many pixels.", ge=0, le=256)
    flip: bool = setting(False, "Mirror half of the training images.")
    precision: str = setting("auto", _PRECISION, choices=_PRECISIONS)

    @property
    def stored_epochs(self) -> range:
        """Return the epochs whose weights are priors. Epoch 0 is the untrained network."""
        return range(1, self.epochs + 1) if self.split and self.epochs else range(1)

    @property
    def training_key(self) -> str:
        """Return a key that is equal for settings that train the same means, so that they share them."""
        return digest(self._trained_with())[:20]

    @property
    def seed_key(self) -> str:
        """Return a key like `training_key`, but without the folders of files.

        A study then gives the same result anywhere.
        """
        own = self._trained_with()
        code = {key for key in ("model", "backbone", *TRAINING_CODE) if ".py:" in own.get(key, "")}
        own |= {key: PurePath(own[key]).name for key in code | (own.keys() & {"weights"})}
        if own.get("backbone", "").startswith("hf//"):
            own["backbone"] = f"hf/{PurePath(own['backbone']).name}"
        return digest(own)[:20]

    def _trained_with(self) -> dict[str, Any]:
        noisy = self.train_noise and self.stored_epochs.start > 0
        return {k: v for k, v in self.without_defaults().items() if noisy or k not in ("variance", "noise_on")}

    @property
    def tunes_backbone(self) -> bool:
        return bool(self.backbone and (self.lora or not self.frozen))

    @property
    def fixed_map(self) -> dict[str, Any] | None:
        """Return the settings that define the fixed map before the model, if there is one."""
        if self.backbone and not self.tunes_backbone:
            return {"backbone": self.backbone, "size": self.backbone_size, "weights": self.weights}
        return None if self.features == "none" else {"features": self.features, "args": self.feature_args}

    def without_defaults(self) -> dict[str, Any]:
        defaults = asdict(PriorSettings())
        return {key: value for key, value in asdict(self).items() if value != defaults[key]}


@dataclass(frozen=True, kw_only=True)
class PosteriorSettings:
    objective: str = setting("seeger", "What gradient descent minimises.", choices=(*OBJECTIVES, GIBBS), or_code=True)
    start: str = setting(
        "best",
        "The prior's epoch to start from: the best on the bound rows, or the last, which saves measuring them all.",
        choices=("best", "last"),
    )
    epochs: int = setting(1, "With 0, the posterior is the prior.", ge=0, le=MAX_EPOCHS)
    keep: str | None = setting(
        None,
        "The posterior's epoch to end with: the one that scores best, 0 included, or the last. Default: `best`.",
        choices=("best", "last"),
    )
    data_free_epochs: int | None = setting(None, "Replaces `epochs` at split 0.", ge=0, le=MAX_EPOCHS)
    lr: float = setting(1e-5, "The peak learning rate for the mean.", gt=0, le=1e30)
    batch_size: int = setting(128, "Rows in a step.", ge=1)
    optimizer: str = setting("adam", "The optimiser.", choices=("adam", "sgd"), or_code=True)
    optimizer_args: dict[str, Any] = setting({}, "Arguments of the optimiser.")
    schedule: str = setting("cosine", "The course of the learning rates.", choices=SCHEDULES, or_code=True)
    schedule_args: dict[str, Any] = setting({}, "Arguments of your own scheduler.")
    rows: str = setting("bound", "Train on the bound rows, or on all training rows.", choices=("bound", "all"))
    variance: str = setting(
        "fixed",
        "Keep the prior's variance, or learn one for each tensor or weight.",
        choices=("fixed", "layer", "weight"),
    )
    variance_lr: float = setting(3e-3, "The peak learning rate for ln(s).", gt=0, le=10)
    sampling: str = setting(
        "weights", "Sample all weights, or the outputs of linear layers.", choices=("weights", "outputs")
    )
    surrogate: str | None = setting(
        None,
        "Stands in for the 0-1 loss. Default: `bounded-cross-entropy`, and `cross-entropy` with `gibbs`.",
        choices=SURROGATES,
        or_code=True,
    )
    z: float = setting(4.0, "Z of the bounded cross-entropy.", ge=1, le=50)
    sharpness: float = setting(1.0, "Multiplies the logits in the surrogate.", gt=0)
    warm_up_epochs: int = setting(
        0,
        "The first epochs use the bounded cross-entropy, since `soft-error` alone may give up on a class.",
        ge=0,
    )
    lambda_: float = setting(0.0, "`gibbs`: the weight of ln delta_n, in the loss's units.", ge=0)
    gamma: float | None = setting(None, "`gibbs`: the inverse temperature. Default: m over the clipping level.", gt=0)
    eps: float | None = setting(
        None, "The deviation in delta_n, in the loss's units. Default: two standard errors.", gt=0
    )
    tail: str = setting("empirical", "`gibbs`: the tail model in delta_n.", choices=TAIL_MODELS)
    floor: float = setting(1e-12, "`gibbs`: delta_n counts as at least this.", gt=0, lt=1)
    precision: str = setting("auto", _PRECISION, choices=_PRECISIONS)

    def epochs_at(self, split: float) -> int:
        return self.epochs if split or self.data_free_epochs is None else self.data_free_epochs
