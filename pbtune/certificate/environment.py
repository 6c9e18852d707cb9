"""The files from which MLflow builds an environment to serve a certificate folder.

pbtune is in no package index, where its name could be anyone's. So the folder carries the running source as a wheel,
and the requirements name that file. Nothing is imported or started to find them.
"""

import ast
import base64
import hashlib
import importlib.metadata
import io
import platform
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pbtune import __version__
from pbtune.common.usercode import is_reference
from pbtune.config.document import to_yaml

if TYPE_CHECKING:
    from pbtune.training.hyperparameters import PriorSettings

CONDA, PYTHON_ENV, REQUIREMENTS = "conda.yaml", "python_env.yaml", "requirements.txt"

# What predicting imports. Ray and Optuna are not among them.
_ALWAYS = (
    *("mlflow", "numpy", "pandas", "pillow", "psutil", "pyarrow", "pydantic", "ruamel.yaml"),
    *("safetensors", "scipy", "torch"),
)
_BACKBONE_MODULES = {
    "timm": ("timm", "torchvision"),
    "torchvision": ("torchvision",),
    "hf": ("transformers", "tokenizers"),
}
_PACKAGE = Path(__file__).parents[1]
_PACKAGED = (".py", ".typed", ".html", ".yaml")  # as in pyproject.toml; a checkout may hold anything besides


def environment_files(modules: Iterable[str]) -> dict[str, bytes]:
    """Return the files that describe the environment, by their names.

    `modules` are the top-level names that this model imports beyond the usual ones.
    """
    name, wheel = _wheel()
    public, private = _distributions(set(modules) - {"pbtune", *_ALWAYS} - sys.stdlib_module_names)
    pins = [*map(_pinned, sorted({*_ALWAYS, *public})), f"./{name}"]
    notes = [f"# Install {each} yourself: it did not come from a package index." for each in sorted(private)]
    python = platform.python_version()
    conda = {"name": "pbtune", "channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pins}]}
    virtual = {"python": python, "build_dependencies": ["pip"], "dependencies": [f"-r {REQUIREMENTS}"]}
    return {
        name: wheel,
        REQUIREMENTS: "\n".join([*pins, *notes, ""]).encode(),
        CONDA: to_yaml(conda).encode(),
        PYTHON_ENV: to_yaml(virtual).encode(),
    }


def modules_of(networks: Sequence["PriorSettings"], files: Mapping[str, bytes]) -> set[str]:
    """Return the top-level modules that these networks name, and those that the user's code among `files` imports."""
    found, code = set[str](), {name: content for name, content in files.items() if name.endswith(".py")}
    for name in (name for each in networks for name in (each.model, each.backbone) if name):
        if is_reference(name) and not (where := name.rpartition(":")[0]).endswith(".py"):
            found.add(where.partition(".")[0])
    for name in (each.backbone for each in networks if each.backbone and not is_reference(each.backbone)):
        found.update(_BACKBONE_MODULES.get(name.partition("/")[0], _BACKBONE_MODULES["timm"]))
    if any(each.lora for each in networks):
        found.add("peft")
    for source in code.values():
        with suppress(SyntaxError, ValueError):
            found.update(_imports(ast.parse(source)))
    return found - {part.removesuffix(".py") for name in code for part in name.split("/")}


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _distributions(modules: set[str]) -> tuple[set[str], set[str]]:
    """Find the distributions that provide these modules.

    Return those that came from an index, and those that came from a folder or a URL and must not be asked of one.
    """
    providers = importlib.metadata.packages_distributions() if modules else {}  # it reads every package's list
    names = {name.lower() for module in modules for name in providers.get(module, ())}
    private = {name for name in names if _is_private(importlib.metadata.distribution(name))}
    return names - private, private


def _is_private(distribution: importlib.metadata.Distribution) -> bool:
    installer = (distribution.read_text("INSTALLER") or "").strip()
    return distribution.read_text("direct_url.json") is not None and installer != "conda"


def _pinned(name: str) -> str:
    try:
        return f"{name}=={importlib.metadata.version(name).partition('+')[0]}"  # no index lists a local version
    except importlib.metadata.PackageNotFoundError:
        return name


@cache
def _wheel() -> tuple[str, bytes]:
    """Build a wheel of the running source, and return its name and content.

    Both depend on the source alone. MLflow reuses an environment whose names are equal.
    """
    folders = (marker.parent for marker in sorted(_PACKAGE.rglob("__init__.py")))
    paths = (path for folder in folders for path in sorted(folder.glob("[!.]*")) if path.suffix in _PACKAGED)
    files = {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    about = f"pbtune-{__version__}.dist-info"
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: pbtune\nVersion: {__version__}\n".encode()
    files[f"{about}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: pbtune\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    lines = (f"{name},sha256={_record_hash(content)},{len(content)}\n" for name, content in files.items())
    record = files[f"{about}/RECORD"] = "".join([*lines, f"{about}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            (member := zipfile.ZipInfo(name)).external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return f"pbtune-{__version__}-0{hashlib.sha256(record).hexdigest()[:11]}-py3-none-any.whl", packed.getvalue()


def _record_hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
