"""Which fault strikes when. A seed fixes the plan; the processes' own timing varies from run to run."""

import itertools
import random
from typing import NamedTuple

TARGETS = ("sidecar", "app", "broker", "store")
# A kill is SIGKILL and a pause, a restart SIGTERM and a wait for the exit. A new start follows both.
ACTIONS = ("kill", "freeze", "restart")
KINDS = tuple(itertools.product(TARGETS, ACTIONS))
REPLICAS = 3

# Seconds: within every timeout and lease of the policy, and beyond them all.
BRIEF, LONG = (0.2, 0.45), (3.5, 4.5)
_MESSAGES_PER_ROUND = 30_000
# Shares of the messages. Publishing keeps only BACKLOG ahead of the next fault, so that some are left for it
# however long it waits for its target.
_FIRST, _LAST, BACKLOG = 0.02, 0.75, 0.25


class Fault(NamedTuple):
    after: int  # How many messages must have been accepted.
    target: str
    action: str
    replica: int
    seconds: float

    @property
    def kind(self):
        return self.target, self.action


def plan(messages, seed):
    """Each round has every kind once, shuffled. Its kills and freezes are long and brief by turns."""
    chance = random.Random(f"schedule {seed}")
    rounds = max(1, messages // _MESSAGES_PER_ROUND)
    step = messages * (_LAST - _FIRST) / (rounds * len(KINDS))
    faults = []
    for number in range(rounds):
        for target, action in chance.sample(KINDS, len(KINDS)):
            after = round(messages * _FIRST + step * (len(faults) + chance.random() / 2))
            seconds = chance.uniform(*(LONG if (action == "freeze") != (number % 2) else BRIEF))
            faults.append(Fault(after, target, action, chance.randrange(REPLICAS), seconds))
    return faults
