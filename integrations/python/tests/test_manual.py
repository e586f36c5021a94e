"""The examples in the manual run."""

import re
import runpy
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "../../docs/python.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (PACKAGE / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    Path("examples.py").write_text("\n".join(examples), encoding="utf-8")
    runpy.run_path("examples.py")
