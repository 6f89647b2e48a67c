"""`purge` and `replay --remove` in flat memory. FULL_SIZE=1 takes 100,000 letters, on more sinks."""

import os
import subprocess
import sys

import pytest

from tests.support.app import Answer
from tests.support.command import EXECUTABLE
from tests.support.letters import PEAK, letter, removing, store_in_file, store_letters
from tests.support.matrix import sinks

FULL = bool(os.environ.get("FULL_SIZE"))
FEW = 10_000 if FULL else 1_000


@pytest.mark.timeout(3600 if FULL else 240)
@sinks(only="file kafka nats s3" if FULL else "file")
def test_removing_ten_times_the_letters_takes_no_more_memory(sidecar, app, sink, record_property):
    policy = sidecar.policy(sidecar.lines([]), sink=removing(sink), deliver={"batch": True})
    # A replay reads ahead of a slow app as far as `max_pending`, which the fewer letters must fill too.
    policy.edit(name="shop", max_pending={"messages": 256})
    app.script = lambda _: Answer(delay=0.05)

    def peak(*words):
        command = [sys.executable, "-S", "-c", PEAK, EXECUTABLE, "dlq", *words, policy]
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=3000)
        return int(result.stderr.split()[-1]), result.stdout

    def peaks(count):
        """On Kafka, each command also reads the notes of all that went before it."""
        reasons = "invalid", "malformed"
        letters = (
            letter(f"m{count}-{n}", b"x" * 300, reason=reasons[n % 2], consumer="shop") for n in range(count)
        )
        if sink.kind == "file":
            store_in_file(sink.path, letters)
        else:
            store_letters(sink, letters, at_once=16 if sink.kind == "s3" else 500)
        replay, said = peak("replay", "--reason", "invalid", "--remove")
        assert f"{count // 2} accepted. {count // 2} records removed." in said
        purge, said = peak("purge", "--all", "--yes")
        assert f"Purged {count // 2} records." in said
        listing, said = peak("list")
        assert said == ""
        return replay, purge, listing

    few = FEW // 10 if sink.kind == "s3" else FEW  # Each object takes several requests.
    small, large = peaks(few), peaks(10 * few)
    record_property("peak_kib", {f"{few:,}": small, f"{10 * few:,}": large})
    print(sink.kind, "peak KiB of replay, purge and list:", small, large)
    assert all(after <= 1.1 * before for before, after in zip(small, large, strict=True)), (small, large)
