"""A payload's JSON Schema, compiled once. Whatever is wrong with it is found here, never on a message."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jsonschema_rs

from sidecar.payload.schema_checks import BACKTRACKING, LINEAR, Inspection
from sidecar.payload.schema_files import SchemaFiles
from sidecar.payload.violations import Explainer, simplify_choices
from sidecar.reading.problems import Problem, ProblemError


@dataclass(frozen=True)
class PayloadSchema:
    """Two are equal when their files hold the same bytes, wherever those files are."""

    path: Path = field(compare=False)
    formats: bool
    contents: tuple[bytes, ...] = field(repr=False)
    files: Mapping[Path, bytes] = field(compare=False, repr=False)
    warnings: list[Problem] = field(compare=False, repr=False)
    is_valid: Callable[[Any], bool] = field(compare=False, repr=False)
    explain: Callable[[Any], str] = field(compare=False, repr=False)  # Why a value is not valid.


def load_schema(path: Path, *, formats: bool = False) -> PayloadSchema:
    """Read a JSON or YAML schema and the files that it refers to. Raises `ProblemError`."""
    source = SchemaFiles(path)
    inspection = Inspection(source, formats)
    problems = list(dict.fromkeys(source.problems + inspection.problems))
    if any(problem.level == "error" for problem in problems):
        raise ProblemError(problems, source.wanted)
    validator = _compile(source, inspection, formats)
    reporter = _compile(source, inspection, formats) if simplify_choices(source) else validator
    explain = Explainer(reporter, inspection.property_names).explain
    files = {file.path: file.data for file in source.files}
    return PayloadSchema(path, formats, tuple(files.values()), files, problems, validator.is_valid, explain)


def _compile(source: SchemaFiles, inspection: Inspection, formats: bool) -> jsonschema_rs.Validator:
    root = source.root
    try:
        return root.dialect.validator(
            root.document.value,
            base_uri=root.uri,
            registry=jsonschema_rs.Registry(
                [(file.uri, file.document.value) for file in source.files],
                draft=root.dialect.draft,
                retriever=_refuse,
            ),
            offline=True,
            validate_formats=formats,
            pattern_options=BACKTRACKING if inspection.backtracks else LINEAR,
            mask="value",
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        problem = root.document.problem((), f"the schema can't be compiled: {cause}")
        raise ProblemError([problem], source.wanted) from None


def _refuse(uri: str) -> Any:
    """A registry with no retriever of its own would download what it lacks."""
    raise LookupError(f"{uri} is not a file beside the schema")
