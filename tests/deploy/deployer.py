"""The code that docs/deploy.md gives for feeding an ONNX file."""

import re

from tests.support import ROOT

[SOURCE] = [
    each
    for each in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "deploy.md").read_text(), re.DOTALL)
    if "def feed" in each
]
exec(re.search(r"def feed.*?\n\n\n", SOURCE, re.DOTALL)[0], _names := {})
feed = _names["feed"]
