"""The fields that say what happens to a message: steps, delivery and failures."""

from scripts.policy_schema.shapes import (
    BOOLEAN,
    DURATION,
    EXPRESSION,
    OFF,
    PATH,
    PERIOD,
    SHARE,
    SIZE,
    TEXT,
    Schema,
    any_of,
    choice,
    count,
    field,
    mapping,
    one_or_more,
    ref,
)

SEVERITY = choice("debug", "info", "warning", "error", "critical")
DESTINATION = one_or_more(TEXT)
_CODECS = one_or_more(choice("base64", "gzip", "zstd", "bzip2", "auto", "confluent", "sns"))


def _step(name: str, description: str, fields: dict[str, Schema], required: str = "") -> Schema:
    shared = {
        "when": field(
            EXPRESSION, "Run the step only where this holds. Without it, always.", "body.type == 'order'"
        ),
        "reason": field(TEXT, "The reason to fail with, instead of the step's own.", "ignored"),
    }
    return mapping(f"Step: {name}", description, {**fields, **shared}, required)


STEPS = {
    "step": {
        **mapping(
            "Step",
            "Each entry of `steps` has exactly one of these keys. Expressions are JMESPath over "
            "`{body, original, headers, key, subject, size}`.",
            {
                "validate": field(
                    any_of(PATH, ref("validate")),
                    "Check the body against a JSON Schema.",
                    "order.schema.json",
                ),
                "skip": field(ref("skip"), "Set messages aside on purpose.", {"older_than": "7d"}),
                "fetch": field(
                    ref("fetch"), "Replace the body with a blob.", {"store": "blobs", "key": "body.key"}
                ),
                "decode": field(any_of(_CODECS, ref("decode")), "Unwrap the body.", ["base64", "gzip"]),
                "verify": field(ref("verify"), "Check the body's digest.", {"sha256": "original.digest"}),
            },
        ),
        "minProperties": 1,
        "maxProperties": 1,
    },
    "validate": _step(
        "validate",
        "Fails with `malformed` if the body is not JSON, else with `invalid`.",
        {
            "schema": field(PATH, "A JSON Schema, in JSON or YAML.", "order.schema.json"),
            "enforce": field(
                BOOLEAN, "`false` counts and logs a violation, then passes.", False, default=True
            ),
            "formats": field(BOOLEAN, "`true` makes `format` a check, not a note.", True, default=False),
        },
        required="schema",
    ),
    "skip": _step(
        "skip",
        "Fails with `ignored` when every condition given holds. It needs at least one.",
        {
            "older_than": field(DURATION, "The message was older than this at first receipt.", "7d"),
            "ahead_by": field(DURATION, "Its time lies further than this in the future.", "1h"),
            "time": field(
                EXPRESSION,
                "The message's time: RFC 3339, Unix seconds, or milliseconds from 10^11 up. "
                "Without it, the broker's timestamp.",
                "body.created_at",
            ),
            "fraction": field(SHARE, "The share to skip, stable for a message. Without it, all.", 0.5),
        },
    ),
    "fetch": _step(
        "fetch",
        "Needs `key` or `pointer`. Fails with `blob_missing`, `blob_unreadable`, `too_large`, or `malformed` "
        "for a key that is unusable or leaves the store.",
        {
            "store": field(TEXT, "A name from `stores`.", "blobs"),
            "key": field(EXPRESSION, "Gives the blob's key.", "body.key"),
            "pointer": field(
                choice("sqs-extended", "s3-event", "dataref"),
                "A known format that names the blob.",
                "dataref",
            ),
            "max_size": field(SIZE, "A larger blob is `too_large`.", "8MiB", default="64MiB"),
            "mode": field(
                choice("inline", "reference"),
                "`reference` only checks that the blob exists, and leaves the body alone.",
                "reference",
                default="inline",
            ),
        },
        required="store",
    ),
    "decode": _step(
        "decode",
        "Needs `field`, `as` or both. Fails with `malformed` or `too_large`.",
        {
            "field": field(
                ref("bodyField"),
                "A string to take out of the JSON; `data` is short for `body.data`. Without it, the body.",
                "body.data",
            ),
            "as": field(_CODECS, "Decodings, in order. `auto` decompresses by magic number.", "base64"),
            "max_size": field(SIZE, "A larger result is `too_large`.", "8MiB", default="64MiB"),
        },
    ),
    "verify": _step(
        "verify",
        "Fails with `blob_unreadable`.",
        {"sha256": field(EXPRESSION, "Text that ends in the body's 64 hex digits.", "original.digest")},
        required="sha256",
    ),
}

DELIVERY = {
    "deliver": mapping(
        "Deliver",
        "How one source's messages reach the app.",
        {
            "path": field(ref("requestPath"), "Where to POST when no route matches.", "/orders", default="/"),
            "routes": field(
                one_or_more(ref("route"), least=0),
                "Other paths; the first match wins.",
                [{"when": "body.type == 'refund'", "path": "/refunds"}],
                default=[],
            ),
            "concurrency": field(count(), "The most requests in flight.", 64, default=16),
            "timeout": field(PERIOD, "How long to wait for an answer. Without it, `app.timeout`.", "5s"),
            "ordering": field(
                choice("none", "key", "partition"),
                "Which messages wait for the final outcome of the one before. `key` needs Kafka or a FIFO "
                "queue, and is their default; `partition` needs Kafka or a file. Elsewhere `none`.",
                "none",
            ),
            "body": field(
                choice("last", "fetched", "original"),
                "The body to send: after the last step, as fetched, or as the source gave it.",
                "original",
                default="last",
            ),
            "batch": field(
                any_of(BOOLEAN, ref("batch")), "Send many messages a request.", {"size": 50}, default=False
            ),
            "protocol": field(
                choice("native", "cloudevents", "dapr"),
                "The form of requests and answers. `cloudevents` has no batches.",
                "cloudevents",
                default="native",
            ),
            "pubsub_name": field(TEXT, "Dapr's `pubsubname`. Without it, the source's name.", "pubsub"),
        },
    ),
    "route": mapping(
        "Route",
        "Sends some messages to a path of their own.",
        {
            "when": field(EXPRESSION, "Which messages.", "body.type == 'refund'"),
            "path": field(ref("requestPath"), "Where to POST them.", "/refunds"),
        },
        required="when path",
    ),
    "batch": mapping(
        "Batch",
        "A batch is sent as soon as it reaches any of these.",
        {
            "size": field(count(), "Messages in a batch.", 50, default=100),
            "bytes": field(SIZE, "Bytes of their bodies.", "4MiB", default="1MiB"),
            "wait": field(DURATION, "Time spent waiting for more.", "100ms", default="10ms"),
        },
    ),
    "pending": mapping(
        "Pending",
        "The bound on what one source holds in memory. Fetched and decoded bytes count.",
        {
            "messages": field(count(), "Messages held at once.", 512, default=2048),
            "bytes": field(
                SIZE, "Their bytes. The oldest that can run may exceed it.", "8MiB", default="32MiB"
            ),
        },
    ),
}

FAILURES = {
    "failure": mapping(
        "Failure",
        "What happens to a message that fails for one reason. A field that is left out comes from the "
        "top-level row, then from the built-in row or the row named by `like`.",
        {
            "like": field(TEXT, "The reason whose row a new reason copies. Only for new reasons.", "ignored"),
            "attempts": field(
                any_of(count(), choice("unlimited")), "Tries in all. Each built-in reason has a default.", 3
            ),
            "backoff": field(
                DURATION,
                "The first delay, which doubles, with up to 20% jitter added. `10s` for the blob reasons.",
                "30s",
                default="1s",
            ),
            "max_backoff": field(DURATION, "The longest delay.", "1h", default="5m"),
            "severity": field(
                SEVERITY, "The give-up's log level. Each built-in reason has a default.", "info"
            ),
            "counts": field(
                BOOLEAN,
                "Whether a give-up counts toward `limit`. `false` for `ignored` and `blob_missing`.",
                False,
                default=True,
            ),
            "dead_letter": field(
                DESTINATION, "Where it goes. Without it, the source's or the top-level `dead_letter`.", "drop"
            ),
        },
    ),
    "limit": mapping(
        "Limit",
        "Stops a source that gives up on too much. It counts per source and replica.",
        {
            "consecutive": field(
                any_of(count(least=0), OFF),
                "Counted give-ups admitted in a row, per partition.",
                100,
                default=1000,
            ),
            "ratio": field(
                any_of(SHARE, OFF),
                "The highest share of counted give-ups among those and accepted messages.",
                0.2,
                default=False,
            ),
            "window": field(PERIOD, "The time over which `ratio` is taken.", "5m", default="1m"),
            "min_messages": field(count(), "Messages in the window before `ratio` applies.", 20, default=100),
            "on_breach": field(
                choice("pause", "exit"), "Stop that source, or exit with code 3.", "exit", default="pause"
            ),
            "resume_after": field(
                any_of(PERIOD, choice("never")), "When a paused source tries again.", "never", default="5m"
            ),
        },
    ),
    "outage": mapping(
        "Outage",
        "Tells a failing app from failing messages. No attempt is spent during an outage.",
        {
            "after": field(
                any_of(count(), OFF), "Messages failing in a row that put the app in doubt.", 25, default=10
            ),
            "release_after": field(
                DURATION,
                "Time without the app before held messages go back to the broker.",
                "5m",
                default="1m",
            ),
            "blame_after": field(
                DURATION, "Time after which failed probes spend attempts again.", "6h", default="1h"
            ),
            "max_probe_interval": field(PERIOD, "The longest gap between probes.", "30s", default="5s"),
        },
    ),
}
