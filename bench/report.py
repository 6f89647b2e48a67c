"""The figures as Markdown tables and a chart."""

import operator
import os
import platform
import re
import statistics
from collections.abc import Callable
from pathlib import Path

from bench.trials import Figures
from tests.support.processes import ROOT

Medians = dict[tuple[str, str], Figures]
Runs = dict[tuple[str, str], list[Figures]]

BROKERS = {"nats": "NATS", "kafka": "Kafka", "rabbitmq": "RabbitMQ"}
DRAINS = {
    "sidecar": "sidecar, one message a request",
    "released": "release 0.1.0, the same",
    "sidecar-batch": "sidecar, batches of 100",
    "sidecar-traced": "sidecar, with a span for every message",
    "sidecar-sampled": "sidecar, tracing 1% of them",
    "obvious": "the obvious consumer",
    "faststream": "FastStream",
    "floor": "the client, only reading and acking",
    "sidecar-invalid": "sidecar, 10% invalid",
    "sidecar-tenfold": "sidecar, ten times the backlog",
    "sidecar-blobs": "sidecar, a 4 KiB blob each",
    "released-blobs": "release 0.1.0, the same blobs",
    "obvious-blobs": "the obvious consumer, a 4 KiB blob each",
}
LATENCIES = {
    "sidecar-everyday": "sidecar",
    "released-everyday": "release 0.1.0",
    "bare-everyday": "a bare loop on raw sockets",
    "obvious-everyday": "the obvious consumer",
}
# These differ by less than one round does from the next, so they are compared in pairs of neighbouring runs.
RELEASED = {"sidecar": "released", "sidecar-blobs": "released-blobs", "sidecar-everyday": "released-everyday"}
PAIRS = 4  # In each round.
ONLY_ON = {"bare-everyday": ("nats",)}
_ON_RABBITMQ = (
    "sidecar",
    "obvious",
    "sidecar-invalid",
    "sidecar-everyday",
    "obvious-everyday",
    "sidecar-idle",
)
_OWN_LEAST = {("rabbitmq", "obvious", "sidecar"): 4}  # In place of a target's least.
_MOST_ADDED_MS = 2
CASES = (*DRAINS, *LATENCIES, "sidecar-idle")
_CHARTED = ("obvious", "faststream", "sidecar", "sidecar-batch")

# What is measured, its figure over another's (or alone), the unit, and the least or the most that it may be.
_TARGETS = (
    ("one message a request, against the obvious consumer", "cpu", "obvious", "sidecar", "x", 10, None),
    ("the same, against FastStream", "cpu", "faststream", "sidecar", "x", 3, None),
    ("its CPU a message, against release 0.1.0's", "cpu", "sidecar", "released", "x", None, 1.1),
    ("the same at 500 a second", "cpu", "sidecar-everyday", "released-everyday", "x", None, 0.7),
    ("its CPU with blobs, against the release's", "cpu", "sidecar-blobs", "released-blobs", "x", None, 0.75),
    ("batches, against the obvious consumer", "cpu", "obvious", "sidecar-batch", "x", 16, None),
    ("with blobs, against the obvious consumer", "cpu", "obvious-blobs", "sidecar-blobs", "x", 3, None),
    ("10% invalid, against all valid", "cpu", "sidecar", "sidecar-invalid", "x", 0.7, None),
    (
        "p99 latency at 500 a second, against the obvious consumer's",
        "p99",
        "sidecar-everyday",
        "obvious-everyday",
        "x",
        None,
        1,
    ),
    ("peak memory", "memory", "sidecar", None, " MiB", None, 70),
    ("peak memory at ten times the backlog", "memory", "sidecar-tenfold", "sidecar", "x", None, 1.1),
    ("idle, share of a core", "core", "sidecar-idle", None, "%", None, 1),
)


def runs_on(case: str, broker: str) -> bool:
    return case in _ON_RABBITMQ if broker == "rabbitmq" else broker in ONLY_ON.get(case, BROKERS)


def tables(medians: Medians, runs: Runs, rounds: int, messages: int) -> str:
    brokers = [broker for broker in BROKERS if any(key[0] == broker for key in medians)]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"

    def spread(key: tuple[str, str], name: str, digits: int) -> str:
        values = [run[name] for run in runs[key]]
        return f"{medians[key][name]:,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"

    def rows(cases: dict[str, str], cells: Callable[[tuple[str, str]], list[str]]) -> list[list[str]]:
        keys = [(broker, case) for broker in brokers for case in cases if (broker, case) in medians]
        return [[BROKERS[key[0]], cases[key[1]], *cells(key)] for key in keys]

    drains = rows(
        DRAINS, lambda k: [f"{medians[k]['rate']:,.0f}", spread(k, "cpu", 1), f"{medians[k]['memory']:.0f}"]
    )
    latencies = rows(
        LATENCIES, lambda k: [f"{medians[k]['p50']:.2f}", spread(k, "p99", 2), f"{medians[k]['cpu']:.0f}"]
    )
    return "\n\n".join(
        [
            f"Medians of {rounds} rounds, with their range where it matters, on a backlog of {messages:,}. "
            f"Linux, Python {platform.python_version()},\n"
            f"{machine}, shared by the broker, the app and the contender.",
            _table(["", "target", *map(BROKERS.get, brokers)], _target_rows(medians, runs, brokers)),
            _table(["broker", "contender", "messages a second", "CPU µs a message", "peak MiB"], drains),
            _table(["broker", "at 500 messages a second", "p50 ms", "p99 ms", "CPU µs a message"], latencies),
        ]
    )


def _target_rows(medians: Medians, runs: Runs, brokers: list[str]) -> list[list[str]]:
    rows = []
    for title, figure, over, under, unit, least, most in _TARGETS:
        row = [title, f"at least {least}{unit}" if least else f"at most {most}{unit}"]
        for broker in brokers:
            if (broker, over) not in medians or (under and (broker, under) not in medians):
                row.append("not run")
                continue
            value = medians[broker, over][figure] / (medians[broker, under][figure] if under else 1)
            if under in RELEASED.values():
                value = _over_pairs(operator.truediv, runs, broker, over, figure)
            own = _OWN_LEAST.get((broker, over, under))
            met = value >= (own or least) if least else value <= most
            digits = 3 if value < 0.1 else 2 if value < 10 else 1
            aim = f" (its target is {own}{unit})" if own else ""
            barely = not met and round(value, digits) == (own or least or most)
            side = ("just under " if least else "just over ") if barely else ""
            row.append(f"{side}{value:.{digits}f}{unit}{aim}" + ("" if met else " **missed**"))
        rows.append(row)
        if under == "released-everyday":
            rows.append(_added_latency_row(runs, brokers))
    return rows


def _over_pairs(compare: Callable, runs: Runs, broker: str, case: str, figure: str) -> float:
    pairs = zip(runs[broker, case], runs[broker, RELEASED[case]], strict=True)
    return statistics.median(compare(ours[figure], released[figure]) for ours, released in pairs)


def _added_latency_row(runs: Runs, brokers: list[str]) -> list[str]:
    row = ["its p50 latency at that rate, over the release's", f"at most {_MOST_ADDED_MS} ms"]
    for broker in brokers:
        if all((broker, f"{name}-everyday") in runs for name in ("sidecar", "released")):
            added = _over_pairs(operator.sub, runs, broker, "sidecar-everyday", "p50")
            row.append(f"{added:.2f} ms" + ("" if added <= _MOST_ADDED_MS else " **missed**"))
        else:
            row.append("not run")
    return row


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def chart(medians: Medians) -> str:
    rates = {key: 1e6 / figures["cpu"] for key, figures in medians.items() if key[1] in _CHARTED}
    parts, y = ['<text x="16" y="26" font-weight="bold">Messages handled for each second of CPU</text>'], 30
    for broker, title in BROKERS.items():
        parts.append(f'<text x="16" y="{(y := y + 28)}" font-weight="bold">{title}</text>')
        for case in (case for case in _CHARTED if (broker, case) in rates):
            y, width = y + 26, round(400 * rates[broker, case] / max(rates.values()))
            colour = "#1f6feb" if case.startswith("sidecar") else "#8c959f"
            parts += [
                f'<text x="250" y="{y}" text-anchor="end">{DRAINS[case]}</text>',
                f'<rect x="260" y="{y - 15}" width="{width}" height="20" fill="{colour}"/>',
                f'<text x="{268 + width}" y="{y}">{rates[broker, case]:,.0f}</text>',
            ]
    size = f'width="740" height="{y + 22}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def write(text: str, medians: Medians) -> None:
    page = ROOT / "docs" / "performance.md"
    page.with_suffix(".svg").write_text(chart(medians))
    before, _, rest = page.read_text().partition("<!-- figures -->")
    after = rest.partition("<!-- end -->")[2]
    page.write_text(f"{before}<!-- figures -->\n{text}\n<!-- end -->{after}")
