"""Says where and how a value breaks its schema, in words taken only from the schema.

Nothing of the payload is quoted, not even an index or a map's key. So the text is safe to log, and one cause
reads the same in every message, which is what lets dead letters be grouped by it.
"""

import json
import math
from collections.abc import Collection, Sequence
from typing import Any

from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

from sidecar.payload.parsing import nested_deeper

# A report covers every branch of a choice, so through a recursive one its cost is branches ** depth.
_REPORT_BUDGET = 256

_PHRASES = {
    "additionalProperties": "has a property that the schema doesn't list",
    "unevaluatedProperties": "has a property that the schema doesn't list",
    "additionalItems": "has more items than the schema lists",
    "unevaluatedItems": "has more items than the schema lists",
    "anyOf": "matches no alternative",
    "oneOf": "matches no alternative",
    "contains": "has no matching item",
    "falseSchema": "is not allowed",
    "not": "matches what the schema rules out",
    "propertyNames": "has a property whose name is not allowed",
    "uniqueItems": "has equal items",
}


class Explainer:
    def __init__(self, validator: Validator, property_names: Collection[str], recursive_choices: int) -> None:
        self._validate = validator.validate
        self._names = {name: _segment(name) for name in property_names}
        self._max_depth = None
        if recursive_choices > 1:
            self._max_depth = max(2, int(math.log(_REPORT_BUDGET, recursive_choices)))

    def explain(self, value: Any) -> str:
        if self._max_depth and nested_deeper(value, self._max_depth):
            return "body: doesn't match its recursive schema, and is nested too deeply to say where"
        try:
            self._validate(value)
        except ValidationError as error:
            return self._describe(error)
        return "body: doesn't match the schema"

    def _describe(self, error: ValidationError) -> str:
        kind = error.kind
        if isinstance(kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
            # As with an optional object: when only one branch is of the right type, its complaint is the one.
            near = [branch[0] for branch in kind.context if branch and not _wrong_type(branch, error)]
            if len(near) == 1:
                return self._describe(near[0])
        return f"{self._path(error.instance_path)}: {kind.name}: {_expectation(kind)}"

    def _path(self, path: Sequence[str | int]) -> str:
        return "body" + "".join(
            ["[*]" if isinstance(part, int) else self._names.get(part, ".*") for part in path]
        )


def _wrong_type(branch: Sequence[ValidationError], choice: ValidationError) -> bool:
    return any(cause.kind.name == "type" and cause.instance_path == choice.instance_path for cause in branch)


def _segment(name: str) -> str:
    return f".{name}" if name.isidentifier() else f".{json.dumps(name)}"


def _expectation(kind: ValidationErrorKind) -> str:
    match kind:
        case ValidationErrorKind.Required(name):
            return f"{_brief(name)} is missing"
        case ValidationErrorKind.Type(types):
            return f"must be {' or '.join(types)}"
        case ValidationErrorKind.Enum(options):
            return f"must be one of {_brief(options)}"
        case ValidationErrorKind.Constant(expected):
            return f"must be {_brief(expected)}"
        case ValidationErrorKind.Pattern(pattern):
            return f"must match {pattern[:120]}"
        case ValidationErrorKind.Format(name):
            return f"must be a valid {name}"
        case ValidationErrorKind.MultipleOf(step):
            return f"must be a multiple of {step}"
        case ValidationErrorKind.OneOfMultipleValid():
            return "matches more than one alternative"
        case ValidationErrorKind.BacktrackLimitExceeded():
            return "takes too many steps to match"
    if kind.name in _PHRASES:
        return _PHRASES[kind.name]
    limit = getattr(kind, "limit", None)
    return "is not met" if limit is None else f"the limit is {limit}"


def _brief(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 120 else f"{text[:120]}…"
