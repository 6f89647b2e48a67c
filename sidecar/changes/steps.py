"""Changes to a source's steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sidecar import message
from sidecar.changes.change import dropped_as, drops
from sidecar.changes.schemas import differing_keywords
from sidecar.changes.settings import Folders, differing, shown
from sidecar.policy.model import DecodeStep, FetchStep, SkipStep, SourceSpec, StepSpec, ValidateStep

Finding = tuple[str, str | None]  # A change's text, and its loss.

_MOST_KEYWORDS = 4


def step_changes(old: SourceSpec, new: SourceSpec, folders: Folders) -> Iterator[Finding]:
    was = _pair(old.steps, new.steps, folders)
    for index, step in enumerate(old.steps):
        if index not in was.values():
            # What it stopped, or the body that it made, now reaches the steps after it as it is.
            later = [new.steps[now] for now, then in was.items() if then > index]
            harmless = (
                drops(old, step.reason or message.IGNORED)
                if isinstance(step, SkipStep)
                else not reasons_of(step)
            )
            yield f"step removed: {_spelt(step)}", None if harmless else _loss(new, later)
    for index, step in enumerate(new.steps):
        label = f"step {index + 1} ({step.name})"
        if index not in was:
            affected = new.steps[index:] if _replaces_body(step) else [step]
            yield f"step {index + 1} added: {_spelt(step)}", _loss(new, affected)
            continue
        before = old.steps[was[index]]
        if edits := _edits(before, step, folders):
            affected = new.steps[index:] if _replaces_body(step) else [step]
            safe = _only_relaxed(before, step) and not _newly_drops(old, before, new, step)
            yield f"{label}: {'; '.join(edits)}", None if safe else _loss(new, affected)
        passed = [new.steps[now] for now, then in sorted(was.items()) if now > index and then < was[index]]
        if passed:
            affected = [step, *passed] if any(map(_replaces_body, [step, *passed])) else [step]
            yield f"{label} now runs before {', '.join(each.name for each in passed)}", _loss(new, affected)


def reasons_of(step: StepSpec) -> list[str]:
    """What a step is there to find."""
    match step:
        case SkipStep():
            return [step.reason or message.IGNORED, *([message.MALFORMED] if step.time else [])]
        case ValidateStep():
            return [step.reason or message.INVALID, step.reason or message.MALFORMED] if step.enforce else []
        case FetchStep():
            usual = [step.reason or message.BLOB_MISSING, message.BLOB_UNREADABLE, message.TOO_LARGE]
            return [*usual, message.MALFORMED, *([message.IGNORED] if step.pointer == "s3-event" else [])]
        case DecodeStep():
            return [step.reason or message.MALFORMED, message.TOO_LARGE]
    return [step.reason or message.BLOB_UNREADABLE, message.MALFORMED]


def _loss(source: SourceSpec, steps: Sequence[StepSpec]) -> str | None:
    return dropped_as(source, *(reason for step in steps for reason in reasons_of(step)))


def _replaces_body(step: StepSpec) -> bool:
    return isinstance(step, DecodeStep) or (isinstance(step, FetchStep) and step.mode == "inline")


def _spelt(step: StepSpec) -> str:
    return f"{step.name}: {shown('', step)}"


def _pair(old: Sequence[StepSpec], new: Sequence[StepSpec], folders: Folders) -> dict[int, int]:
    """For each new step that was there before, its old index. The closest matches go first."""
    likenesses: tuple[Callable[[StepSpec, StepSpec], bool], ...] = (
        lambda one, other: one == other,
        _only_relaxed,
        lambda one, other: len(_edits(one, other, folders)) <= 1,
        lambda one, other: True,
    )
    was: dict[int, int] = {}
    for alike in likenesses:
        for now, step in enumerate(new):
            for then, before in enumerate(old):
                free = now not in was and then not in was.values()
                if free and before.name == step.name and alike(before, step):
                    was[now] = then
    return was


def _edits(old: StepSpec, new: StepSpec, folders: Folders) -> list[str]:
    edits = [setting.text() for setting in differing(old, new, folders, but=["schema"])]
    if places := _schema_edits(old, new):
        assert isinstance(new, ValidateStep)
        more = f" and {len(places) - _MOST_KEYWORDS} more" if len(places) > _MOST_KEYWORDS else ""
        edits.append(f"{new.schema.path.name} changed at {', '.join(places[:_MOST_KEYWORDS])}{more}")
    return edits


def _schema_edits(old: StepSpec, new: StepSpec) -> list[str]:
    if isinstance(old, ValidateStep) and isinstance(new, ValidateStep) and old.schema != new.schema:
        return list(dict.fromkeys(differing_keywords(old.schema, new.schema)))
    return []


def _only_relaxed(old: StepSpec, new: StepSpec) -> bool:
    """Whether every message that the new step stops was surely stopped by the old one."""
    if isinstance(old, SkipStep) and isinstance(new, SkipStep):
        by_age = old.older_than is not None or old.ahead_by is not None
        return (
            old.when in (None, new.when)
            and (old.time == new.time or not by_age)
            and _at_least(new.older_than, old.older_than)
            and _at_least(new.ahead_by, old.ahead_by)
            and (
                old.fraction is None or _at_least(old.fraction, 1.0 if new.fraction is None else new.fraction)
            )
        )
    if isinstance(old, ValidateStep) and isinstance(new, ValidateStep):
        return old.enforce and old.when in (None, new.when) and not _schema_edits(old, new)
    if isinstance(old, FetchStep | DecodeStep) and isinstance(new, FetchStep | DecodeStep):
        return new.max_size >= old.max_size and replace(old, max_size=new.max_size, reason=new.reason) == new
    return replace(old, reason=new.reason) == new


def _at_least(bound: float | None, other: float | None) -> bool:
    return other is None or (bound is not None and bound >= other)


def _newly_drops(old: SourceSpec, before: StepSpec, new: SourceSpec, step: StepSpec) -> bool:
    """Whether a change of the step's own `reason` is from one that keeps to one that drops."""
    pairs = zip(reasons_of(before), reasons_of(step), strict=False)
    return any(then != now and drops(new, now) and not drops(old, then) for then, now in pairs)
