"""All that defines a Hugging Face model but its weights: its configuration, and how its inputs are prepared.

A study reads this once from the model's files, and stores it as one JSON file that the certificate carries.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any

from pbtune.common.json_limits import parse_json
from pbtune.common.logs import note_once
from pbtune.errors import InputError
from pbtune.models.hub_files import CONFIG, HubFiles
from pbtune.models.hugging_face import plain_config, quiet_transformers

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_INTERPOLATIONS = {0: "nearest", 1: "bicubic", 3: "bicubic"}  # by Pillow's numbers; torch has no Lanczos filter
_MOST_TOKENS = 512  # unless the model declares another length for sentences
_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "spm.model")
_POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


@dataclass(frozen=True, kw_only=True)
class ImageInput:
    """How a backbone's weights expect images, whose pixels lie in [0, 1]."""

    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str


@dataclass(frozen=True, kw_only=True)
class TextInput:
    """How a text becomes tokens, and its tokens' vectors become one."""

    tokenizer: dict[str, Any]  # the content of a tokenizer.json
    max_tokens: int
    prompt: str
    lower_case: bool
    pooling: tuple[str, ...]  # several are put side by side
    normalize: bool


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    config: dict[str, Any]
    image: ImageInput | None = None
    text: TextInput | None = None

    def as_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, stored: bytes) -> "ModelCard":
        content = parse_json(stored, "the backbone's stored configuration")
        image, text = content["image"], content["text"]
        return cls(config=content["config"], image=image and ImageInput(**image), text=text and TextInput(**text))


def read_card(files: HubFiles, *, for_text: bool) -> ModelCard:
    config = plain_config(files.json(CONFIG))
    if not isinstance(config.get("model_type"), str):
        remedy = "write one of timm's as timm/NAME" if "architecture" in config else "it is no model of transformers"
        raise InputError(f"{files.folder} has no {CONFIG} with a model_type; {remedy}")
    try:
        if for_text:
            return ModelCard(config=config, text=_text_input(files, config))
        return ModelCard(config=config, image=_image_input(files, config))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"the settings in {files.folder} cannot be understood: {error!r}") from error


def _image_input(files: HubFiles, config: dict[str, Any]) -> ImageInput:
    own = files.json("preprocessor_config.json")
    size = (own.get("crop_size") if own.get("do_center_crop", True) else None) or own.get("size")
    size = size or config.get("vision_config", config).get("image_size") or 224
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    mean, std = own.get("image_mean") or IMAGENET_MEAN, own.get("image_std") or IMAGENET_STD
    if not own.get("do_normalize", True):
        mean, std = [0.0], [1.0]
    white = round(255 * own.get("rescale_factor", 1 / 255), 9) if own.get("do_rescale", True) else 255
    return ImageInput(
        side=int(size[0] if isinstance(size, list) else size),
        mean=tuple(each / white for each in (mean if isinstance(mean, list | tuple) else [mean])),
        std=tuple(each / white for each in (std if isinstance(std, list | tuple) else [std])),
        interpolation=_INTERPOLATIONS.get(own.get("resample", 2), "bilinear"),
    )


def _text_input(files: HubFiles, config: dict[str, Any]) -> TextInput:
    """Read how the model takes a text, as sentence-transformers declares it in modules.json.

    A model that declares nothing gets its tokens' mean.
    """
    modules = {each["type"].rpartition(".")[2]: each["path"] for each in files.json("modules.json", list)}
    if others := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        note_once(f"the encoder's features are taken before its {' and '.join(others)} layer")
    sentences = files.json("sentence_bert_config.json") if modules else {}
    prompts = files.json("config_sentence_transformers.json") if modules else {}
    tokenizer, longest = _tokenizer(files)
    limits = [
        longest,
        config.get("max_position_embeddings") or longest,
        sentences.get("max_seq_length") or _MOST_TOKENS,
    ]
    return TextInput(
        tokenizer=tokenizer,
        max_tokens=int(min(limits)),
        prompt=str((prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""),
        lower_case=bool(sentences.get("do_lower_case")),
        pooling=_pooling(files, f"{modules['Pooling']}/{CONFIG}") if "Pooling" in modules else ("mean",),
        normalize="Normalize" in modules,
    )


def _pooling(files: HubFiles, file: str) -> tuple[str, ...]:
    files.find(file, required=True)
    own = files.json(file)
    modes = own.get("pooling_mode") or [mode for mode, flag in _POOLINGS.items() if own.get(f"pooling_mode_{flag}")]
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if not modes or not set(modes) <= _POOLINGS.keys():
        raise InputError(f"its {file} must declare a pooling out of {', '.join(_POOLINGS)}")
    return modes


def _tokenizer(files: HubFiles) -> tuple[dict[str, Any], int]:
    """Return the tokenizer as plain data, and the most tokens that it declares."""
    if not files.find("tokenizer.json") and not [each for each in _VOCABULARIES if files.find(each)]:
        raise InputError(f"{files.folder} has no tokenizer.json or vocabulary, so it cannot read data.text")
    for each in _TOKENIZER_FILES:
        files.find(each)
    try:
        with quiet_transformers() as transformers:
            own = transformers.AutoTokenizer.from_pretrained(
                files.folder, trust_remote_code=False, local_files_only=True
            )
        content = json.loads(own.backend_tokenizer.to_str())
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"its tokenizer is damaged, or needs code of its own, which is never run: {error}") from error
    if content["model"].get("dropout"):  # it would split one text in several ways
        content["model"]["dropout"] = None
    return content | {"padding": None, "truncation": None}, own.model_max_length
