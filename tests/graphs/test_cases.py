"""The dialect's conformance cases: interpreted, written back, and compiled."""

import pytest

import workbench as wb
from tests.support import data
from workbench import dt

CASES = data("dense_tensor")["cases"]


def outcomes(inputs):
    """What each way of running a case gives. They must all agree."""
    if "type" in inputs:
        yield {"printed": str(dt.parse_type(inputs["type"]))}
        return
    module = dt.parse("\n".join(inputs["program"]))
    assert dt.parse(dt.write(module)) == module
    assert wb.parse(str(module)) == module
    yield {"stdout": dt.run(module, inputs["entry"]).splitlines()}
    trace = wb.compile(module, target="c")
    for snapshot in trace:
        assert wb.parse(snapshot.text) == snapshot.ir
        yield {"stdout": snapshot.run().stdout.splitlines()}
    yield {"stdout": trace.launch().stdout.splitlines()}


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, contents in case["inputs"].get("files", {}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes.fromhex(contents))
    if cause := case["expected"].get("error"):
        with pytest.raises(wb.Error, match=f"^{cause}: "):
            next(outcomes(case["inputs"]))
    else:
        for outcome in outcomes(case["inputs"]):
            assert outcome == case["expected"]
