import sys

import pytest

from tests.support import cases
from tests.support.commands import BRIDGE, refusal, succeeds

RECORD = [sys.executable, "-W", "ignore", cases.ROOT / "scripts/record_reference.py"]


@pytest.mark.parametrize("name", ["updown_class_cond", "upsampler", "classifier_adaptive"])
def test_a_record_proves_the_conversion(tmp_path, checkpoint, converted, name):
    succeeds(RECORD, checkpoint(name), tmp_path / "record.npz", *cases.case(name)["flags"].split())
    assert "ok" in succeeds(BRIDGE, "verify", converted(name), tmp_path / "record.npz").stdout


def test_flags_that_build_another_network_are_refused(tmp_path):
    assert "with these flags" in refusal(
        RECORD, cases.DIGITS, tmp_path / "record.npz", "--num_channels", 32
    )
    assert not any(tmp_path.iterdir())
