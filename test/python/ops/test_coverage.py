import pytest
from conformance.op_states import classify, core_ops


@pytest.mark.cuda_engine
def test_no_core_op_needs_the_fallback():
    states, core = classify(), core_ops()
    assert len(core) > 150
    assert [op for op in core if states[op] == "fallback"] == []
