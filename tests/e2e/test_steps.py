"""The steps through the real command, on files."""

import base64
import bz2
import gzip
import json
import shutil
from hashlib import sha256
from pathlib import Path

import yaml
import zstandard

CONFIGS = Path(__file__).parents[2] / "configs"


def lines(sidecar, messages):
    return sidecar.lines([json.dumps(message).encode() for message in messages])


def example_steps(sidecar, name):
    """An example's steps and delivery, with its schemas put beside the test's policy."""
    for schema in (CONFIGS / name).glob("*.schema.*"):
        shutil.copy(schema, sidecar.folder)
    [source] = yaml.safe_load((CONFIGS / name / "policy.yaml").read_text())["sources"].values()
    return {"steps": source["steps"], "deliver": source["deliver"]}


def test_guacs_steps_deliver_good_envelopes_and_name_what_is_wrong_with_the_rest(sidecar, app):
    blobs = sidecar.folder / "blobs"
    blobs.mkdir()

    def store(document, hashed=None):
        key = "sha256_" + sha256(hashed or document).hexdigest()
        (blobs / key).write_text(json.dumps({"Blob": base64.b64encode(document).decode(), "Type": "UNKNOWN"}))
        return key

    sbom = b'{"bomFormat": "CycloneDX", "specVersion": "1.6"}'
    good = [store(sbom), store(bz2.compress(sbom)), store(zstandard.compress(sbom))]
    bad = {
        "sha256_" + "0" * 64: ("fetch", "blob_missing"),
        "../policy.yaml": ("fetch", "malformed"),
        store(b"{}", hashed=b"other"): ("verify", "blob_unreadable"),
        store(gzip.compress(bytes(1 << 20)) * 1024): ("decode", "too_large"),
        store(b"[" * 10_000 + b"]" * 10_000): ("validate", "malformed"),
        store(b'{"bomFormat": "CycloneDX"}'): ("validate", "invalid"),
    }
    quick = {"backoff": "10ms"}
    policy = sidecar.policy(
        lines(sidecar, [{"subject": key} for key in [*bad, *good]]),
        store={"type": "file", "path": blobs},
        failures={"blob_missing": quick, "blob_unreadable": quick},
        **example_steps(sidecar, "guac"),
    )

    sidecar.drain(policy)

    assert sorted(app.bodies) == sorted((blobs / key).read_bytes() for key in good)
    assert {request.header("Content-Type") for request in app.requests} == {"application/json"}
    letters = {json.loads(letter["message"]["body"])["subject"]: letter for letter in sidecar.letters()}
    assert {key: (letter["step"], letter["reason"]) for key, letter in letters.items()} == bad
    assert letters["sha256_" + "0" * 64]["blob"]["key"] == "sha256_" + "0" * 64


def test_each_record_of_an_s3_event_has_its_own_outcome(sidecar, app):
    uploads = sidecar.folder / "uploads"
    uploads.mkdir()
    (uploads / "a b").write_bytes(gzip.compress(b'{"id": "a"}'))
    (uploads / "c").write_bytes(b'{"id": "c"}')
    records = [
        {"eventName": event, "s3": {"bucket": {"name": "uploads"}, "object": {"key": key}}}
        for event, key in [
            ("ObjectRemoved:Delete", "old"),
            ("ObjectCreated:Put", "a+b"),
            ("ObjectCreated:Put", "gone"),
            ("ObjectCreated:Put", "c"),
        ]
    ]
    policy = sidecar.policy(
        lines(sidecar, [{"Records": records}]),
        stores={"uploads": {"type": "file", "path": uploads}},
        failures={"blob_missing": {"attempts": 1}},
        **example_steps(sidecar, "s3-events"),
    )

    sidecar.drain(policy)

    assert sorted(app.bodies) == [b'{"id": "a"}', b'{"id": "c"}']
    outcomes = {letter["id"].rpartition(".")[2]: letter["reason"] for letter in sidecar.letters()}
    assert outcomes == {"0": "ignored", "2": "blob_missing"}
