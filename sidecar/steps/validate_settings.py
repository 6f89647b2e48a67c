"""What a policy says of `validate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from sidecar.message import INVALID, MALFORMED
from sidecar.policy.declaring import key
from sidecar.policy.draft import Draft, Fields, similar_file
from sidecar.policy.forms import Form, Parsed, or_variable
from sidecar.policy.reading.documents import At
from sidecar.policy.reading.suggestions import first_few
from sidecar.policy.roles import StepSpec, declare
from sidecar.policy.values import PATH_KIND, SCHEMA_FILE

if (
    TYPE_CHECKING
):  # Every policy imports this module, and only one with a schema should pay for the validator.
    from sidecar.steps.payload.schemas import PayloadSchema

_MOST_KEYWORDS = 4

_FOLDER = Parsed("schemaFolder", "a path", PATH_KIND, write=lambda path: path.name)
_DRAFT = Form(
    "`4`, `6`, `7`, `2019-09`, `2020-12`",
    or_variable({"enum": [4, 6, 7, "4", "6", "7", "2019-09", "2020-12"]}),
)


@declare(
    StepSpec,
    "validate",
    "Checks the body against a JSON Schema. Fails with `malformed` if it is not JSON, else with `invalid`.",
)
class ValidateStep(StepSpec):
    schema: Annotated["PayloadSchema", SCHEMA_FILE] = key(
        "A JSON Schema, in JSON or YAML. `FILE#/pointer` takes a part of a file.", "order.schema.json"
    )
    enforce: bool = key("`false` counts and logs a violation, then passes.", False, default=True)
    formats: bool = key(
        "Whether to check the schema's `format` keywords, such as `email`.",
        True,
        default=False,
        advanced=True,
    )
    draft: Annotated[int | str, _DRAFT] | None = key(
        "The draft to read it in. Without it, as `$schema` says.", 7, default=None, advanced=True
    )
    folder: Annotated[Path, _FOLDER] | None = key(
        "A folder of schemas, which `$ref` can then name by their `$id`.",
        "schemas",
        default=None,
        advanced=True,
    )
    replaces_body = False
    short = "schema"

    @classmethod
    def check(cls, draft: Draft, at: At, fields: Fields) -> None:
        from sidecar.steps.payload.schemas import load_schema

        folder, pointer = fields.get("folder"), ""
        if (*at, "folder") in draft.stand_ins:
            message = "this step is left out unchecked: a variable in its folder is unset"
            draft.warn((*at, "folder"), message, "set it, or give it a default")
            fields["schema"] = None
        elif folder and not os.path.isdir(folder):
            draft.error((*at, "folder"), f"there is no folder {folder}", similar_file(folder))
            fields["schema"] = None
        if fields.get("schema"):
            fields["schema"], pointer = _split_pointer(fields["schema"])
        named = None if (*at, "draft") in draft.stand_ins else fields.get("draft")
        options = {"pointer": pointer, "draft": named and str(named).removesuffix(".0"), "folder": folder}
        draft.compile(at, fields, "schema", load_schema, formats=bool(fields.get("formats")), **options)

    @property
    def gives_json(self) -> bool:
        return self.enforce

    @property
    def reasons(self) -> list[str]:
        return [self.reason or INVALID, self.reason or MALFORMED] if self.enforce else []

    def relaxes(self, old: Self) -> bool:
        alike = (old.formats, old.draft) == (self.formats, self.draft) and not self.file_edits(old)
        return old.enforce and old.when in (None, self.when) and alike

    def file_edits(self, old: Self) -> list[str]:
        from sidecar.steps.payload.schema_changes import differing_keywords

        if old.schema.pointer != self.schema.pointer:
            return [f"{old.schema.label} became {self.schema.label}"]
        places = differing_keywords(old.schema, self.schema) if old.schema != self.schema else []
        return [f"{self.schema.path.name} changed at {first_few(places, _MOST_KEYWORDS)}"] if places else []


def _split_pointer(path: Path) -> tuple[Path, str]:
    """A `#` may also be part of a file's or a folder's name."""
    file, mark, pointer = str(path).rpartition("#")
    is_fragment = pointer.startswith("/") or not {"/", "."} & set(pointer)
    return (Path(file), pointer) if mark and is_fragment and not os.path.isfile(path) else (path, "")
