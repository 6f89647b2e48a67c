"""A checked policy, frozen, with every default and override already applied, and the keys that write it.

Durations are seconds, sizes bytes, and paths absolute. Specs compare by value, which is how a reload tells
what changed. Each connector and step declares its own keys, beside its code.
"""

from collections.abc import Mapping
from dataclasses import field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar

from sidecar.message import Severity
from sidecar.policy.declaring import Group, Settings, key, settings
from sidecar.policy.forms import Form, Many, Named, choice, count
from sidecar.policy.header_filter import HeaderFilter
from sidecar.policy.http_values import Address, AppUrl, Headers, RequestPath, Statuses, split_app_url
from sidecar.policy.pacing_values import Backoff, Rate
from sidecar.policy.redact_settings import Answers, Redacted
from sidecar.policy.registries import RegistrySpec
from sidecar.policy.roles import SinkEndpoint, SourceEndpoint, StoreEndpoint
from sidecar.policy.roles import StepSpec as StepSpec
from sidecar.policy.tracing_settings import TracingSpec
from sidecar.policy.traits import Ordering as Ordering
from sidecar.policy.values import TEXT, Count, Duration, LocalPath, Period, Query, Share, SinkName, Size, Text
from sidecar.policy.variants import Steps, Typed

if TYPE_CHECKING:  # So that a connector can say `SinkSpec[ItsEndpoint]`. Defaults reach `typing` in 3.13.
    import typing_extensions

    _Source = typing_extensions.TypeVar("_Source", covariant=True, default=SourceEndpoint)
    _Sink = typing_extensions.TypeVar("_Sink", covariant=True, default=SinkEndpoint)
    _Store = typing_extensions.TypeVar("_Store", bound=StoreEndpoint, covariant=True, default=StoreEndpoint)
else:
    _Source = _Sink = _Store = TypeVar("_Endpoint")

MIB = 1024 * 1024

STEP = Steps()
_DESTINATION = Many(TEXT)
_BASES = Many(Form("path"), least=0)


@settings(
    "Failure",
    "What happens to a message that fails for one reason. A key that is left out comes from the top-level "
    "row, then from the built-in row or the row named by `like`.",
)
class FailureRule(Settings):
    """One effective row of the failure table. `like` is the built-in reason that a user's own one ends at."""

    like: Text | None = key("For a new reason: the one whose row it copies.", "ignored", default=None)
    attempts: Count | None = key(
        "The most attempts, counting the first. Each built-in reason has a default.",
        3,
        none_is="unlimited",
        implied=True,
    )
    backoff: Backoff = key(
        "The first delay, which doubles, with up to 20% jitter added. It is `10s` for the blob reasons and "
        "`schema_missing`. A list gives the exact delays in turn, the last repeating.",
        "30s",
        default=1.0,
    )
    max_backoff: Duration = key("The longest delay. It doesn't cap a list.", "1h", default=300.0)
    severity: Severity = key(
        "The give-up's log level. Each built-in reason has a default.", "info", default="error", implied=True
    )
    counts: bool = key(
        "Whether a give-up counts toward `limit`. `false` for `ignored` and `blob_missing`.",
        False,
        default=True,
    )
    sinks: tuple[Text, ...] = key(  # Tried in order. Empty is `drop`.
        "Where it goes. Without it, the source's or the top-level `dead_letter`.",
        "drop",
        name="dead_letter",
        default=(),
        implied=True,
    )

    def wait(self, attempt: int) -> float:
        """The delay after this attempt has failed, before jitter."""
        if isinstance(self.backoff, tuple):
            return self.backoff[min(attempt, len(self.backoff)) - 1]
        return min(self.backoff * 2.0 ** min(attempt - 1, 64), self.max_backoff)


@settings("Limit", "Stops a source that gives up on too much. It counts per source and replica.")
class LimitSpec(Settings):
    consecutive: Annotated[int, count(least=0)] | None = key(
        "The most give-ups in a row in one partition, of reasons with `counts: true`.",
        100,
        default=1000,
        none_is=False,
    )
    ratio: Share | None = key(
        "The most that those give-ups may be, as a share of them plus the accepted messages.",
        0.2,
        default=None,
        none_is=False,
    )
    window: Period = key("The time over which `ratio` is taken.", "5m", default=60.0)
    min_messages: Count = key("Messages in the window before `ratio` applies.", 20, default=100)
    on_breach: Literal["pause", "exit"] = key(
        "Stop that source, or exit with code 3.", "exit", default="pause"
    )
    resume_after: Period | None = key(
        "When a paused source tries again.", "never", default=300.0, none_is="never"
    )


@settings("Outage", "Decides whether the app or the messages are at fault. An outage spends no attempts.")
class OutageSpec(Settings):
    after: Count | None = key(
        "How many different messages must fail in a row before it counts as an outage of the app.",
        25,
        default=10,
        none_is=False,
    )
    release_after: Duration = key(
        "How long the app may be away before held messages go back to the broker.", "5m", default=60.0
    )
    blame_after: Duration = key(
        "How long failures may count as an outage. After that, they spend attempts again.",
        "6h",
        default=3600.0,
    )
    max_probe_interval: Period = key(
        "The longest wait between tries during an outage.", "30s", default=5.0, advanced=True
    )


@settings("Route", "Sends some messages to a path of their own.", kw_only=False)
class Route(Settings):
    when: Query = key("Which messages.", "body.type == 'refund'")
    path: RequestPath = key("Where to POST them.", "/refunds")


@settings("Batch", "A batch is sent as soon as it reaches any of these.")
class BatchSpec(Settings):
    size: Count = key("Messages in a batch.", 50, default=100)
    bytes: Size = key("Bytes in the request's body. A larger message still goes, alone.", "4MiB", default=MIB)
    wait: Duration = key("Time spent waiting for more.", "100ms", default=0.01)


@settings("Deliver", "How one source's messages reach the app.")
class DeliverSpec(Settings):
    path: RequestPath = key("Where to POST when no route matches.", "/orders", default="/")
    routes: tuple[Route, ...] = key(
        "Other paths; the first match wins.",
        [{"when": "body.type == 'refund'", "path": "/refunds"}],
        default=(),
    )
    concurrency: Count = key("The most requests in flight.", 64, default=16)
    rate: Rate | None = key(
        "The most messages a second for each replica, retries included, evenly spaced. Without it, no limit.",
        "600/m",
        default=None,
    )
    timeout: Period = key(
        "How long an answer may take. Without it, `app.timeout`.", "5s", default=30.0, implied=True
    )
    ordering: Ordering = key(
        "Which messages wait for the final outcome of the one before. `key` works on Kafka, Pub/Sub and FIFO "
        "queues, and is their default. `partition` works on Kafka and files. Others default to `none`.",
        "none",
        default="none",
        implied=True,
    )
    body: Literal["last", "fetched", "original"] = key(
        "The body to send: after the last step, as fetched, or as it came.", "original", default="last"
    )
    headers: HeaderFilter = key(
        "Which message headers reach the app.", {"exclude": ["kafka_*"]}, default=HeaderFilter()
    )
    batch: BatchSpec | None = key("Send many messages a request.", {"size": 50}, default=None, toggle=True)
    protocol: Literal["native", "cloudevents", "dapr"] = key(
        "The form of requests and answers. `cloudevents` has no batches.", "cloudevents", default="native"
    )
    reply: SinkName | None = key(
        "The sink where the body of each 2xx answer is published, before the message is acknowledged.",
        "results",
        default=None,
    )
    pubsub_name: Text | None = key(
        "Dapr's `pubsubname`. Without it, the source's name.", "pubsub", default=None, advanced=True
    )


@settings("Pending", "The bound on what one source holds in memory. Fetched and decoded bytes count.")
class PendingSpec(Settings):
    messages: Count = key("Messages held at once.", 512, default=2048)
    bytes: Size = key(
        "Bytes held at once. The oldest message that can run may go over it.", "8MiB", default=32 * MIB
    )


@settings()
class SourceSpec(Settings, Generic[_Source]):
    name: str
    endpoint: _Source
    consumer: str | None = None  # Its group, durable or queue; for a file, the policy's `name`.
    paused: bool = key("Take and start no messages. Only `run` obeys it.", True, default=False)
    steps: tuple[Annotated[StepSpec, STEP], ...] = key(
        "Run in order on every attempt. With none, the bytes go to the app unread.",
        [{"validate": "order.schema.json"}],
        default=(),
    )
    deliver: DeliverSpec = key("How messages reach the app.", {"path": "/orders"}, default=DeliverSpec())
    max_message_size: Size = key("A larger message is `too_large`.", "1MiB", default=16 * MIB)
    tombstones: Text | None = key(
        "What to do with a null value: `deliver`, or the name of a reason to fail with.",
        "ignored",
        default=None,
        none_is="deliver",
    )
    max_pending: PendingSpec = key(
        "How much to hold in memory.", {"messages": 512}, default=PendingSpec(), advanced=True
    )
    dead_letter = key("Replaces the top-level `dead_letter`.", "archive", implied=True, form=_DESTINATION)
    # In the model it has every reason: the built-in ones and the user's own.
    failures: Mapping[str, FailureRule] = key(
        "Overrides the top-level `failures`, key by key.", {"app_error": {"attempts": 10}}, default={}
    )
    limit: LimitSpec | None = key(
        "Overrides the top-level `limit`, key by key.", {"ratio": 0.2}, default=LimitSpec(), none_is=False
    )
    outage: OutageSpec = key(
        "Overrides the top-level `outage`, key by key.", {"after": False}, default=OutageSpec()
    )
    redact: tuple[Redacted, ...] = key("Added to the top-level `redact`.", ["body.card"], default=())


@settings()
class SinkSpec(Settings, Generic[_Sink]):
    name: str
    endpoint: _Sink
    timeout: Period = key("How long a write may take before the next sink is tried.", "30s", default=10.0)


@settings()
class StoreSpec(Settings, Generic[_Store]):
    name: str
    endpoint: _Store
    timeout: Period = key("How long a read may take before it is an outage.", "1m", default=30.0)

    @property
    def bucket(self) -> str:
        return self.endpoint.bucket

    @property
    def prefix(self) -> str:
        return self.endpoint.prefix

    @property
    def owner(self) -> str | None:
        return getattr(self.endpoint, "owner", None)  # A program's own store needn't have one.


SOURCE = Typed(SourceSpec, "source", SourceEndpoint)
SINK = Typed(SinkSpec, "sink", SinkEndpoint)
STORE = Typed(StoreSpec, "store", StoreEndpoint)


@settings("App", "Where your app listens for HTTP/1.1. Give `socket` or `url`.")
class AppSpec(Settings):
    socket: LocalPath | None = key("Its Unix socket.", "/run/sidecar/app.sock", default=None)
    url: AppUrl | None = key(
        "Its address, with any base path.", "http://127.0.0.1:8080", default=None, compare=False
    )
    address: tuple[str, int] | None = None  # From `url`. Either it or `socket` is set.
    base_path: str = ""  # From `url`, with no slash at its end.
    timeout: Period = key("How long to wait for an answer.", "10s", default=30.0)
    headers: Headers = key("Added to every request.", {"Host": "localhost"}, default={})
    concurrency: Count | None = key(
        "The most requests in flight from all sources together. Without it, no limit.", 8, default=None
    )
    statuses: Statuses = key(
        "What a status means, where the built-in meaning is wrong: `accepted` or a reason.",
        {"409": "accepted"},
        default={},
    )

    @classmethod
    def assemble(cls, **values: Any) -> Self:
        address, base_path = split_app_url(values["url"]) if "url" in values else (None, "")
        return cls(**values, address=address, base_path=base_path)


@settings("Logging", "Logs go to stderr.")
class LoggingSpec(Settings):
    level: Severity = key("The lowest level shown.", "debug", default="info")
    format: Literal["auto", "json", "text"] = key(
        "`auto` is JSON lines unless stderr is a terminal.", "json", default="auto"
    )
    answers: Answers = key(
        "Whether a detail has the app's answer, or only its status. `auto` leaves out one that repeats "
        "values from the message.",
        False,
        default=None,
    )


@settings()
class _Admin(Settings):
    listen: Address | None = key(
        "The address to listen on. `SIDECAR_ADMIN_LISTEN` overrides it.",
        "0.0.0.0:9464",
        default=("127.0.0.1", 9464),
        none_is=False,
    )


class _AdminAddress(Group):
    """The model keeps only the address."""

    def build(self, value: Any, **worked_out: Any) -> Any:
        return super().build(value).listen

    def write(self, value: Any) -> Any:
        return {"listen": self.keys["listen"].form.write(value)}


_ADMIN = _AdminAddress(_Admin, "admin", "Admin", "Serves metrics, probes and `/status`, read-only.")


@settings(
    "Policy",
    "Failure handling for deadletter-sidecar. Top-level keys that start with `x-` are free for anchors.",
)
class Policy(Settings):
    path: Path  # As given, symlinks unresolved, so that a ConfigMap's swap is followed.
    hash: str  # Eight hex digits over the policy's files and schemas, never over a secret.
    # Every file that was read, unresolved, with the bytes found: policies, schemas and `${file:…}`.
    files: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)  # Values to mask in any output.

    extends = key(
        "Policy files to merge, in order, beneath this one.", "../base.yaml", implied=True, form=_BASES
    )
    version = key("The version of this format.", 1, form=choice(1))
    name: Text | None = key(
        "This service's name, in spans and in the dead letters of its file sources.", "orders", default=None
    )
    app: AppSpec = key("Your app.", {"socket": "/run/sidecar/app.sock"})
    sources: Annotated[Mapping[str, SourceSpec], Named(SOURCE, least=1)] = key(
        "Where messages come from.", {"orders": {"type": "file", "path": "orders.jsonl"}}
    )
    stores: Annotated[Mapping[str, StoreSpec], Named(STORE)] = key(
        "Where `fetch` finds blobs.", {"blobs": {"type": "file", "path": "blobs"}}, default={}
    )
    registries: Mapping[str, RegistrySpec] = key(
        "Where `decode: registry` finds schemas.", {"main": {"url": "http://registry:8081"}}, default={}
    )
    sinks: Annotated[Mapping[str, SinkSpec], Named(SINK)] = key(
        "Where dead letters and replies can go.", {"dlq": {"type": "file", "path": "dead.jsonl"}}, default={}
    )
    dead_letter = key(
        "Where a message that is given up goes: a sink, sinks to try in order, or `drop`.",
        "dlq",
        form=_DESTINATION,
    )
    failures = key(
        "Changes to the built-in reasons, and reasons of your own.",
        {"ignored": {"dead_letter": "drop"}},
        default={},
        form=Named(FailureRule.form),
    )
    limit = key(
        "When to pause a source that gives up too many messages. `false` never does.",
        {"consecutive": 100},
        default=LimitSpec(),
        none_is=False,
        form=LimitSpec.form,
    )
    outage = key(
        "When failures count as an outage of the app.",
        {"after": 25},
        default=OutageSpec(),
        form=OutageSpec.form,
    )
    memory_limit: Size | None = key(
        "The most memory for the whole sidecar. Without it, the container's.", "256MiB", default=None
    )
    step_timeout: Period = key(
        "How long one message's steps may compute.", "10s", default=60.0, advanced=True
    )
    linger: bool = key(
        "At a steady trickle, let messages wait up to 4 ms so that they share a wake-up. It saves CPU.",
        False,
        default=True,
        advanced=True,
    )
    shutdown_timeout: Duration = key("How long running messages get after SIGTERM.", "45s", default=20.0)
    admin: Annotated[tuple[str, int], _ADMIN] | None = key(
        "The admin port. `false` closes it.", False, default=_Admin.listen, none_is=False
    )
    logging: LoggingSpec = key("What is logged, and how.", {"level": "debug"}, default=LoggingSpec())
    redact: tuple[Redacted, ...] = key(
        "Values to mask in logs, spans and listings. Stored letters stay whole.",
        ["body.card", "headers.authorization"],
        default=(),
    )
    tracing: TracingSpec | None = key(
        "Export a span for each attempt.", {"sample": 0.1}, default=None, toggle=True
    )


def _moved(name: str) -> Any:
    """The stable names whose code is beside a step or connector. Importing them here would make a circle."""
    if name in ("ValidateStep", "SkipStep", "FetchStep", "DecodeStep", "VerifyStep", "Pointer", "Codec"):
        step = {"Pointer": "fetch", "Codec": "decode"}.get(name, name.removesuffix("Step").lower())
        return getattr(import_module(f"sidecar.steps.{step}_settings"), name)
    if name in ("FilePath", "S3Bucket"):
        return getattr(import_module("sidecar.policy.endpoints"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # Or a misspelt import would pass for `Any`.
    __getattr__ = _moved
