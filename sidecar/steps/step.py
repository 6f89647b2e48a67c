"""What every step has in common."""

from abc import ABC, abstractmethod

from sidecar.policy.model import StepSpec
from sidecar.steps.work import Work


class Step(ABC):
    """Passes the body on, replaces it, or raises `Failed`.

    A failure's detail never quotes the message, and is the same text for the same cause.
    """

    def __init__(self, spec: StepSpec, usual_reason: str) -> None:
        self.name = spec.name
        self.when = spec.when
        self.reason = spec.reason or usual_reason

    @abstractmethod
    def apply(self, work: Work) -> "Waiting | None":
        """Do all that needs no waiting. A step with more to do returns itself."""

    def bypass(self, work: Work) -> None:
        """Called in place of `apply` when `when` doesn't hold."""
        return


class Waiting(Step):
    @abstractmethod
    async def finish(self, work: Work) -> None:
        """Do the rest. May also raise `Unavailable`."""
