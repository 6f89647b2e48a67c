"""Runs every contender in turn, round after round, and reports the medians."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from bench import environments, report, tracing
from bench.brokers import KafkaBacklog, NatsBacklog
from bench.rabbitmq import RabbitMqBacklog, install_clients
from bench.trials import Figures, Trials
from bench.workload import BLOB_SIZE, blob_key, order, pointer
from tests.support.aws import ENVIRONMENT, S3Server, S3StoreRig
from tests.support.kafka import KafkaServer
from tests.support.nats import NatsServer
from tests.support.rabbitmq_server import RabbitMqServer

EVERYDAY_RATE = 500
BROKERS = {
    "nats": (NatsServer, NatsBacklog),
    "kafka": (partial(KafkaServer, light=False), KafkaBacklog),
    "rabbitmq": (partial(RabbitMqServer, tick=60_000), RabbitMqBacklog),
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--messages", type=int, default=30_000, help="a sixth as many are used with blobs")
    parser.add_argument("--brokers", nargs="+", choices=report.BROKERS, default=list(report.BROKERS))
    parser.add_argument("--only", nargs="+", choices=report.CASES, default=list(report.CASES), metavar="CASE")
    parser.add_argument("--checkout", action="store_true", help="run the checkout's command, for tuning")
    parser.add_argument("--write", action="store_true", help="put the figures into docs/performance.md")
    return parser.parse_args()


def cases(
    trials: Trials, backlog: Callable, store: Callable[[], dict], count: int
) -> dict[str, Callable[[], Figures]]:
    blobs = count // 6
    valid = cache(lambda: backlog(order(n) for n in range(count)))
    tenfold = cache(lambda: backlog(order(n) for n in range(10 * count)))
    mixed = cache(lambda: backlog(order(n, valid=n % 10 != 5) for n in range(count)))
    pointers = cache(lambda: backlog(pointer(n) for n in range(blobs)))

    def everyday(name: str) -> Figures:
        return trials.latency(name, backlog([order(0)]), EVERYDAY_RATE, 5)

    return {
        "sidecar": lambda: trials.drain("sidecar", valid(), count),
        "released": lambda: trials.drain("sidecar-released", valid(), count),
        "obvious": lambda: trials.drain("obvious", valid(), count),
        "sidecar-batch": lambda: trials.drain("sidecar-batch", valid(), count),
        **{case: lambda case=case: tracing.drain(case, valid(), count) for case in tracing.CASES},
        "faststream": lambda: trials.drain("faststream", valid(), count),
        "floor": lambda: trials.drain("floor", valid(), count),
        "sidecar-invalid": lambda: trials.drain("sidecar", mixed(), count, invalid=len(range(5, count, 10))),
        "sidecar-tenfold": lambda: trials.drain("sidecar", tenfold(), 10 * count),
        "sidecar-blobs": lambda: trials.drain("sidecar", pointers(), blobs, store=store()),
        "released-blobs": lambda: trials.drain("sidecar-released", pointers(), blobs, store=store()),
        "obvious-blobs": lambda: trials.drain("obvious", pointers(), blobs, store=store()),
        "sidecar-everyday": partial(everyday, "sidecar"),
        "released-everyday": partial(everyday, "sidecar-released"),
        "bare-everyday": partial(everyday, "bare"),
        "obvious-everyday": partial(everyday, "obvious"),
        "sidecar-idle": lambda: trials.idle(backlog([order(0)]), 10),
    }


def in_turn(chosen: list[str]) -> Iterator[str]:
    """One round. Each of a pair goes first as often as the other, so a machine's drift favours neither."""
    for case in chosen:
        if (released := report.RELEASED.get(case)) in chosen:
            yield from (case, released, released, case) * (report.PAIRS // 2)
        elif not any(report.RELEASED.get(other) == case for other in chosen):
            yield case


def main() -> None:
    options = arguments()
    os.environ.update(ENVIRONMENT)
    os.environ.pop("SIDECAR_ADMIN_LISTEN", None)
    programs = Path(sys.executable).parent if options.checkout else environments.with_sidecar()
    if "rabbitmq" in options.brokers and not options.checkout:
        install_clients(programs)
    runs: dict[tuple[str, str], list[Figures]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        trials = Trials(folder, programs, environments.with_faststream)

        @cache
        def store() -> dict:
            rig = S3StoreRig(stack.enter_context(S3Server(folder / "s3")))
            with ThreadPoolExecutor(8) as pool:
                list(
                    pool.map(
                        lambda n: rig.put(blob_key(n), order(n, BLOB_SIZE)), range(options.messages // 6)
                    )
                )
            return rig.policy

        for broker in options.brokers:
            make_server, make_backlog = BROKERS[broker]
            backlog = partial(make_backlog, server := make_server(folder / broker))
            chosen = cases(trials, backlog, store, options.messages)
            with server:
                for round_ in range(1, options.rounds + 1):
                    for case in in_turn([case for case in options.only if report.runs_on(case, broker)]):
                        runs[broker, case].append(figures := chosen[case]())
                        shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
                        print(f"{broker}, round {round_}, {case}: {shown}", file=sys.stderr, flush=True)
    medians = {
        key: {name: statistics.median(run[name] for run in rounds) for name in rounds[0]}
        for key, rounds in runs.items()
    }
    text = report.tables(medians, runs, options.rounds, options.messages)
    print(text)
    if options.write:
        report.write(text, medians)


main()
