"""What a test may do to any source, sink or store, so that one test serves every connector.

A system's module has the servers and the fixtures `TYPE_source`, `TYPE_sink` and `TYPE_store`, each
giving a rig on a stream, topic, queue or bucket of its own. Rigs are synchronous, also when called from an
async test. A rig whose address is neither `servers` nor an `http://` `endpoint` has `endpoint_at(HOST:PORT)`.
"""

from dataclasses import dataclass

# Seconds. Some tests wait one out, but what is left of it at a renewal must outlast a busy machine's stall.
LEASE = 6


@dataclass
class Out:
    """A message to publish. Plain bytes serve where only the body matters."""

    body: bytes | None
    key: bytes | None = None
    headers: tuple = ()
    partition: int | None = None


class SourceRig:
    policy: dict  # The source's entry in a policy file.
    endpoint: object  # The same, as `sidecar.policy.endpoints` has it.
    # Any of: keys, headers, tombstones, binary, empty, partitions, replicas; receipts, where each message is
    # acknowledged by itself; counts, of deliveries; and leases, which are both, and expire and can defer.
    can: frozenset
    added_headers: tuple = ()  # Names that the source gives every message.
    lease: float | None = None  # The ack wait, visibility timeout or poll interval, kept short.
    largest: int  # The largest body that the broker takes.
    most: int | None = None  # Messages in one scenario, where the server is too slow for its full size.
    # The scenarios ask these of a rig in `systems/`.
    subject: str  # That of the messages that it publishes.
    awkward: tuple  # An `Out` for each oddity that the broker can carry.
    feeding_sink: dict  # A sink's entry that `validate` can tell would feed it.

    def publish(self, messages):
        """Returns once the broker has them all."""
        raise NotImplementedError

    def unsettled(self):
        """How many messages a new consumer would still get, by the broker's own account."""
        raise NotImplementedError


class SinkRig:
    policy: dict
    endpoint: object
    largest: int | None  # The largest record that it takes.
    letter_headers: tuple = ()  # Those beside a dead letter's envelope.

    def letters(self):
        """Every dead letter stored, as envelope dictionaries, read without the connector's reader."""
        raise NotImplementedError

    def published(self):
        """Every record stored, as an `Out` with the key and headers that the system shows."""
        raise NotImplementedError

    def put_raw(self, data):
        """Stores a record that the sidecar didn't write."""
        raise NotImplementedError

    def break_(self):
        """Makes writes fail until `mend`. Call it before the first letter: what is stored may go."""
        raise NotImplementedError

    def mend(self):
        raise NotImplementedError


class StoreRig:
    policy: dict
    endpoint: object

    def put(self, key, data):
        raise NotImplementedError

    def delete(self, key):
        raise NotImplementedError

    def break_(self):
        """Removes the bucket or folder until `mend`, which brings it back with its blobs."""
        raise NotImplementedError

    def mend(self):
        raise NotImplementedError
