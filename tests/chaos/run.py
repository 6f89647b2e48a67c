"""One run: strikes as planned until the broker has nothing left, then does the accounts."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.chaos.deployment import Deployment
from tests.chaos.ledger import Ledger, account
from tests.chaos.schedule import BACKLOG, KINDS, REPLICAS, TARGETS, plan
from tests.chaos.workload import Workload

STALL = 90  # Seconds with nothing new accepted, after which the run has failed.
_TICK = 0.025
_EXAMPLES = 10


@dataclass
class Report:
    title: str
    ledger: Ledger
    landed: Counter
    notes: dict[str, object]
    troubles: list[str]

    @property
    def missed(self):
        return [f"{target} {action}" for target, action in KINDS if not self.landed[target, action]]

    @property
    def passed(self):
        return self.ledger.balanced and not self.missed and not self.troubles

    def __str__(self):
        ledger = self.ledger
        lines = [self.title, f"  faults that landed: {self.landed.total()}"]
        for target in TARGETS:
            counts = (f"{action} {self.landed[part, action]}" for part, action in KINDS if part == target)
            lines.append(f"    {target}: {', '.join(counts)}")
        lines += [f"  {name}: {value}" for name, value in self.notes.items()]
        lines.append(f"  accepted: {ledger.accepted}")
        reasons = ", ".join(f"{reason} {count}" for reason, count in sorted(ledger.reasons.items()))
        lines.append(f"  dead-lettered: {ledger.reasons.total()} ({reasons})")
        checks = {"kinds of fault that never landed": self.missed, "stalls and defects": self.troubles}
        for name, found in (ledger.breaches | checks).items():
            lines += [f"  {name}: {len(found)}", *(f"    {line}" for line in found[:_EXAMPLES])]
        return "\n".join(
            [*lines, f"  duplicates: {ledger.duplicates}", "passed" if self.passed else "FAILED"]
        )


class Storm:
    """Faults overlap, but each strikes only a part that is up, and only while messages are accepted."""

    def __init__(self, deployment, faults, say):
        self.waiting = list(faults)
        self.under_way = {}
        self._over = []
        self._deployment = deployment
        self._say = say
        # Left first, so that no fault starts a process after the others were ended.
        self._threads = deployment.enter_context(ThreadPoolExecutor(2 * REPLICAS + 2))

    def collect(self):
        for part, (fault, struck_at, outcome) in list(self.under_way.items()):
            if outcome.done():
                del self.under_way[part]
                if outcome.result():
                    self._over.append((fault, struck_at))
                else:  # A message had just killed that app.
                    self.waiting.insert(0, fault)

    def strike(self, accepted, flowing):
        for fault in self.waiting:
            if fault.after <= accepted and (part := self._victim(fault, flowing)):
                self.waiting.remove(fault)
                outcome = self._threads.submit(part.suffer, fault.action, fault.seconds)
                self.under_way[part] = fault, accepted, outcome
                length = "" if fault.action == "restart" else f" for {fault.seconds:.1f} s"
                now = datetime.now(UTC).time().isoformat("milliseconds")
                self._say(f"{now} at {accepted} accepted: {fault.action} {part.name}{length}")
                return

    def landed(self, accepted):
        """Only a fault that left messages to accept counts."""
        return Counter(fault.kind for fault, struck_at in self._over if struck_at < accepted)

    def _victim(self, fault, flowing):
        parts = self._deployment.parts[fault.target]
        for replica in sorted(flowing, key=lambda replica: (replica - fault.replica) % REPLICAS):
            part, sidecar = parts[replica % len(parts)], self._deployment.parts["sidecar"][replica]
            if part in self.under_way:
                continue
            # Messages can flow from a sidecar's buffer before it is back in touch with the broker or store.
            if len(parts) > 1 or (sidecar not in self.under_way and not sidecar.waits_for(fault.target)):
                return part
        return None


def run(broker, count, seed, folder, say=print):
    work = Workload(count, seed)
    with Deployment() as deployment:
        deployment.launch(broker, work, folder)
        deployment.publish_up_to(round(count * BACKLOG))
        began, journal = time.monotonic(), deployment.journal
        storm = Storm(deployment, plan(count, seed), say)
        troubles = _see_it_through(deployment, storm, count)
        seconds = time.monotonic() - began
        for sidecar in deployment.parts["sidecar"]:
            sidecar.ended(sidecar.process.stop())
            troubles += sidecar.defects()
        journal.catch_up()
        on_broker, on_disk = deployment.sink.letters(), deployment.fallback_letters()
    notes = {
        "apps killed by a message": sum(app.crashes for app in deployment.parts["app"]),
        "dead letters written": f"{len(on_broker)} to the broker, {len(on_disk)} to the fallback",
    }
    return Report(
        f"{broker}: {count} messages, seed {seed}, {seconds:.0f} s",
        account(work.messages, journal.acceptances, on_broker + on_disk, ordered=broker == "kafka"),
        storm.landed(len(journal.accepted)),
        notes,
        troubles,
    )


def _see_it_through(deployment, storm, count):
    """The broker says when it is over, so that a message acknowledged in error shows as lost."""
    journal, [broker] = deployment.journal, deployment.parts["broker"]
    accepted, moved_at, asked_at = 0, time.monotonic(), 0.0
    while True:
        time.sleep(_TICK)
        deployment.check()
        storm.collect()
        if broker not in storm.under_way:
            deployment.publish_up_to(
                storm.waiting[0].after + round(count * BACKLOG) if storm.waiting else count
            )
        flowing, now = journal.catch_up(), time.monotonic()
        if len(journal.accepted) > accepted:
            accepted, moved_at = len(journal.accepted), now
        storm.strike(accepted, flowing if moved_at == now else ())
        if storm.under_way or now - max(moved_at, asked_at) < 1:
            continue
        asked_at = now
        if not (left := deployment.source.unsettled()):
            if deployment.published == count:
                return []
            deployment.publish_up_to(deployment.published + count // 20)  # The next fault still needs a flow.
        elif now - moved_at > STALL:
            states = [
                f"{each.name}: {each.process.get('/status')[1]}" for each in deployment.parts["sidecar"]
            ]
            return ["\n      ".join([f"stalled with {left} unsettled at the broker", *states])]
