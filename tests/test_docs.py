"""The examples in the README and the manual run, and the training example learns."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _strict_promotion():
    """Examples are written for JAX's default promotion rules."""


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(ROOT.glob("docs/*.md")) if blocks(page, "pycon")],
    ids=lambda p: p.name,
)
def test_manual(page, doctest_namespace):
    text = "\n".join(blocks(page, "pycon"))
    test = doctest.DocTestParser().get_doctest(
        text, dict(doctest_namespace), page.name, str(page), 0
    )
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0


def test_readme(capsys):
    (example,) = blocks(ROOT / "README.md", "python")
    exec(example, {})
    assert f"# {capsys.readouterr().out}" in example


def test_the_training_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/train.py"), run_name="__main__")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 50
