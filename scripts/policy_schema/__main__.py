import json
from pathlib import Path

from scripts.policy_schema.document import policy_schema
from scripts.policy_schema.reference import reference

ROOT = Path(__file__).parents[2]


def generated() -> dict[Path, str]:
    schema = policy_schema()
    return {
        ROOT / "schemas/policy.schema.json": json.dumps(schema, indent=2) + "\n",
        ROOT / "docs/policy-reference.md": reference(schema),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
