"""The parts with no I/O: cutting frames, matching subjects and accounting for pulls."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from sidecar.connectors.nats.frames import Splitter
from sidecar.connectors.nats.pulls import Pulls
from sidecar.connectors.nats.subjects import overlap
from sidecar.ports import Room

words = st.binary(min_size=1, max_size=8).filter(lambda word: not set(word) & set(b" \t\r\n"))
payloads = st.lists(st.sampled_from([b"\r\n", b"MSG a 1 2", b"PING", b"\xff", b" "])).map(b"".join)
frames = st.tuples(words, words | st.just(b""), payloads, payloads)


def on_the_wire(subject, reply, block, body):
    sizes = [b"%d" % len(block)] if block else []
    line = [b"HMSG" if block else b"MSG", subject, b"7", reply, *sizes, b"%d" % len(block + body)]
    return b" ".join(filter(None, line)) + b"\r\n" + block + body + b"\r\n"


@given(st.lists(frames, max_size=6), st.lists(st.integers(1, 40), min_size=1))
def test_frames_come_out_the_same_however_the_bytes_are_cut(sent, cuts):
    data = b"".join(on_the_wire(*frame) + b"PING\r\n" for frame in sent)
    splitter, received, lines, sizes = Splitter(), [], [], itertools.cycle(cuts)
    while data:
        size = next(sizes)
        messages, others = splitter.feed(data[:size])
        received += messages.get(b"7", [])
        lines += others
        data = data[size:]
    assert (received, lines) == (sent, [b"PING\r\n"] * len(sent))


patterns = st.tuples(st.lists(st.sampled_from("ab*"), max_size=2), st.sampled_from("ab*>"))


@given(patterns, patterns)
def test_patterns_overlap_exactly_when_a_subject_matches_both(one, other):
    def subjects(start, last):
        choices = ["ab" if token == "*" else token for token in start]
        endings = range(1, 4) if last == ">" else [1]
        tail = "ab" if last in "*>" else last
        return {subject for count in endings for subject in itertools.product(*choices, *[tail] * count)}

    texts = [".".join([*start, last]) for start, last in (one, other)]
    assert overlap(*texts) == bool(subjects(*one) & subjects(*other))


def test_a_pull_filled_to_the_byte_is_over_though_the_server_says_nothing():
    pulls = Pulls(b"next", b"inbox.")
    pulls.request(Room(10, 500), {}, now=0)
    pulls.delivered(2, 500)
    assert not pulls.outstanding


def test_an_unanswered_pull_is_given_up_and_its_late_status_does_not_end_the_next():
    pulls = Pulls(b"next", b"inbox.")
    pulls.request(Room(10, 500), {}, now=0)
    assert (pulls.give_up_if_overdue(now=1), pulls.give_up_if_overdue(now=60)) == (False, True)
    pulls.request(Room(10, 500), {}, now=60)
    pulls.ended(b"inbox.1", "408 Request Timeout")
    assert pulls.outstanding
