import pytest

from tests.chaos.faults import KINDS
from tests.chaos.runner import Options, run_chaos


@pytest.mark.soak
def test_a_cluster_keeps_its_promises_under_every_kind_of_fault(tmp_path):
    result = run_chaos(Options(runs=60, faults=len(KINDS), limit_seconds=300), tmp_path)

    assert {name: cases for name, cases in result.verdict.violations.items() if cases} == {}
    assert not result.surprises
    assert len(result.faults) == len(KINDS)
    assert len(result.evidence.notes.started) >= 60
    assert result.verdict.tally["effects"] >= 60
