"""What a policy says of `skip`."""

from typing import Self

from sidecar.message import IGNORED, MALFORMED
from sidecar.policy.declaring import key
from sidecar.policy.draft import Draft, Fields
from sidecar.policy.reading.documents import At
from sidecar.policy.roles import StepSpec, declare
from sidecar.policy.values import Duration, Query, Share


@declare(
    StepSpec,
    "skip",
    "Sets messages aside on purpose. Fails with `ignored` when every condition holds; it needs one.",
)
class SkipStep(StepSpec):
    older_than: Duration | None = key("The message was older than this at first receipt.", "7d", default=None)
    ahead_by: Duration | None = key("Its time lies further than this in the future.", "1h", default=None)
    time: Query | None = key(
        "The message's time: text with a zone, or a Unix time in any unit from seconds to nanoseconds. "
        "Without it, the broker's timestamp.",
        "body.created_at",
        default=None,
    )
    fraction: Share | None = key(
        "The share to skip. A message's id decides, so a retry gets the same result. Without it, all.",
        0.5,
        default=None,
    )
    replaces_body = False
    filters = True

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        ages = fields.keys() & {"older_than", "ahead_by"}
        if len(ages) == 2:
            message = (
                "no message is both `older_than` and `ahead_by`, and all conditions of a `skip` must hold"
            )
            draft.warn((*at, "ahead_by"), message, "write two `skip` steps", on_key=True)
        elif not ages and "time" in fields:
            draft.lacks(at, "`time` is compared with nothing", "add `older_than` or `ahead_by`")
        elif not ages and not fields.keys() & {"when", "fraction"}:
            hint = "add `when`, `older_than`, `ahead_by` or `fraction`"
            draft.lacks(at, "a `skip` with no condition would set every message aside", hint)
        if fields.get("fraction") == 0:
            draft.warn((*at, "fraction"), "this step skips nothing", "`fraction` is the share skipped")

    @property
    def reasons(self) -> list[str]:
        return [self.reason or IGNORED, *([MALFORMED] if self.time else [])]

    def relaxes(self, old: Self) -> bool:
        by_age = old.older_than is not None or old.ahead_by is not None
        return (
            old.when in (None, self.when)
            and (old.time == self.time or not by_age)
            and _at_least(self.older_than, old.older_than)
            and _at_least(self.ahead_by, old.ahead_by)
            and (old.fraction is None or old.fraction >= (1.0 if self.fraction is None else self.fraction))
        )


def _at_least(bound: float | None, other: float | None) -> bool:
    return other is None or (bound is not None and bound >= other)
