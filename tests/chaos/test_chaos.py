import pytest

from tests.chaos.run import run


@pytest.mark.timeout(600)
@pytest.mark.parametrize("broker", ["kafka", "nats"])
def test_every_message_comes_to_its_right_end_through_every_kind_of_fault(broker, tmp_path):
    report = run(broker, 6000, seed=1, folder=tmp_path)

    assert report.passed, f"{report}\nlogs are in {tmp_path}"
    assert (report.ledger.accepted, report.ledger.reasons.total()) == (5940, 60)
