import pytest

from faults.kinds import FAULTS
from faults.storm import weather


@pytest.mark.timeout(300)
def test_mixed_work_happens_exactly_once_under_every_kind_of_fault(tmp_path):
    findings, figures = weather(len(FAULTS), seed=1, folder=tmp_path)
    assert findings == {}
    assert min(figures[name] for name in ("records", "due_times", "repeated_attempts")) > 0
