"""Each stage imports only those before it, and nothing imports JAX's private modules."""

import re
from pathlib import Path

import pytest

import jindex

STAGES = ["_parse", "_normalise", "_plan", "_lower", "_dispatch", "_api"]


@pytest.mark.parametrize("stage", STAGES)
def test_imports_flow_one_way(stage):
    source = "".join(
        path.read_text() for path in (Path(jindex.__file__).parent / stage).glob("*.py")
    )
    imported = set(re.findall(r"^from jindex\.(\w+)", source, re.MULTILINE))
    assert stage in imported
    assert imported <= set(STAGES[: STAGES.index(stage) + 1])
    assert not re.search(r"\bjax\._[a-z]", source)
