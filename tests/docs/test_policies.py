"""Every policy in the manual is valid. A fragment is first completed with what it takes for granted."""

import re

import pytest
import yaml

from sidecar.policy.load import check_policy
from tests.docs.pages import PAGES, blocks

# At the top level, each marks YAML of another kind: a test file, Helm's, pre-commit's or a workflow.
OTHER_KINDS = {"tests", "sidecar", "dependencies", "metadata", "repos", "jobs"}
KAFKA = {"type": "kafka", "servers": "kafka:9092", "topics": ["in"], "group": "app"}
SOURCE_KEYS = {"steps", "deliver"}


def is_of_a_policy(text):
    margin = re.match(" *", text)[0]
    return not OTHER_KINDS & set(re.findall(rf"^{margin}(\w+):", text, re.MULTILINE))


EXAMPLES = [block for page in PAGES for block in blocks(page, "yaml") if is_of_a_policy(block.text)]


def as_policy(fragment):
    if isinstance(fragment, list):
        fragment = {"steps": fragment}
    return {"sources": {"main": fragment}} if fragment.keys() <= SOURCE_KEYS else fragment


def named(key, text):
    """The names that are given as this key's value, alone or in a list."""
    values = re.findall(rf"\b{key}: (\[.*?\]|[\w-]+)", text)
    return {name for value in values for name in re.findall(r"[\w-]+", value)} - {"drop"}


def completed(fragment, text):
    """Adds only what the fragment leaves out altogether, so that its own mistakes stay."""
    policy = {"version": 1, "app": {"socket": "app.sock"}, "sources": {"main": {}}, "dead_letter": "dlq"}
    policy |= fragment
    policy["sources"] = {
        name: source if "type" in source else KAFKA | source for name, source in policy["sources"].items()
    }
    sinks = set() if "dead_letter" in fragment else {"dlq"}
    if "sinks" not in fragment:
        sinks |= named("dead_letter", text) | named("reply", text)
    files = {name: {"type": "file", "path": f"{name}.jsonl"} for name in sinks}
    policy["sinks"] = files | fragment.get("sinks", {})
    policy.setdefault("stores", {name: {"type": "file", "path": name} for name in named("store", text)})
    return policy


def write_the_files_that_it_names(text, folder):
    for name, pointer in re.findall(r"([\w./-]+\.(?:json|yaml))\b(?:#/([\w/]+))?", text):
        content = {}
        for part in reversed(pointer.split("/") if pointer else []):
            content = {part: content}
        path = folder / name
        assert path.resolve().is_relative_to(folder.parent), "give an example's files relative paths"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}" if not content else yaml.safe_dump(content))


def errors(text, tmp_path):
    folder = tmp_path / "service"
    folder.mkdir()
    write_the_files_that_it_names(text, folder)
    fragment = as_policy(yaml.safe_load(text))
    policy = folder / "the-policy"
    policy.write_text(text if "version" in fragment else yaml.safe_dump(completed(fragment, text)), "utf-8")
    return [str(problem) for problem in check_policy(policy)[1] if problem.level == "error"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.place)
def test_a_policy_or_a_fragment_of_one_is_valid(example, tmp_path):
    assert errors(example.text, tmp_path) == []


@pytest.mark.parametrize(
    "mistaken",
    [
        "- skip: {older_then: 7d}",
        "deliver: {ordering: keyed}",
        "sources: {orders: {type: nats, stream: ORDERS}}",
        "sinks: {dlq: {type: file, path: dead.jsonl}}\ndead_letter: archive",
        "failure: {app_error: {attempts: 3}}",
        "sources:\n  jobs:\n    deliver: {rate: fast}",
    ],
)
def test_completing_a_fragment_hides_no_mistake(mistaken, tmp_path):
    assert is_of_a_policy(mistaken)
    assert errors(mistaken, tmp_path)
