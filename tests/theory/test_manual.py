import re
from pathlib import Path


def test_the_examples_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "theory.md").read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert "heavy-tailed" in capsys.readouterr().out
