"""`fetch`: replace the body with the blob that it names. A message can name nothing outside the store."""

from sidecar.blob_keys import MAX_KEY_BYTES, vet_key
from sidecar.message import BLOB_MISSING, BLOB_UNREADABLE, MALFORMED, TOO_LARGE, BlobRef
from sidecar.policy.model import StoreSpec
from sidecar.policy.reading.units import format_duration, format_size
from sidecar.ports import Denied, Dependency, Failed, Store, Unavailable, read_blob
from sidecar.steps.deadlines import Deadlines, Expired
from sidecar.steps.fetch_settings import FetchStep
from sidecar.steps.pointers import locator, may_hold
from sidecar.steps.scope import evaluate, unusable
from sidecar.steps.step import ANY_SIZE, Context, Step, Waiting
from sidecar.steps.work import Work


class Fetch(Waiting):
    quick_size = ANY_SIZE  # Only its key or pointer reads the body.

    def __init__(self, spec: FetchStep, store_spec: StoreSpec, store: Store) -> None:
        super().__init__(spec, BLOB_MISSING)
        self._spec = spec
        self._store = store
        self._dependency = Dependency("store", spec.store, BLOB_UNREADABLE)
        self._bucket = store_spec.bucket
        self._owner = store_spec.owner
        self._prefix = store_spec.prefix
        self._timeout = store_spec.timeout
        self._deadlines = Deadlines(store_spec.timeout)
        self._target_of = None if spec.pointer is None else locator(spec.pointer, spec.events)

    def apply(self, work: Work) -> Waiting | None:
        blob = self._locate(work)
        if blob is None:
            self.bypass(work)
            return None
        work.blob, work.asking = blob, self._dependency
        work.trail_to_blob = len(work.trail or ())
        return self

    def bypass(self, work: Work) -> None:
        if work.fetched is None:
            work.fetched = work.body

    async def finish(self, work: Work) -> None:
        name = self._spec.store
        try:
            with self._deadlines:
                await self._ask(work)
        except Expired:
            raise Unavailable(f"store {name}: no answer within {format_duration(self._timeout)}") from None
        except Unavailable as error:
            raise (Denied if isinstance(error, Denied) else Unavailable)(f"store {name}: {error}") from error
        except Failed as failure:
            if failure.reason != MALFORMED:  # A bad key is refused before the store is asked.
                self._answered(work)
            if failure.reason == BLOB_MISSING:
                raise Failed(self.reason, failure.detail) from None
            raise
        self._answered(work)

    def _answered(self, work: Work) -> None:
        work.asking, work.answered = None, (*work.answered, self._dependency)

    async def _ask(self, work: Work) -> None:
        blob = work.blob
        assert blob is not None
        if self._spec.mode == "reference":
            await self._store.check(blob.key, blob.version)
            self.bypass(work)
            return
        room = self._spec.max_size

        def claim(size: int) -> None:
            nonlocal room
            room -= size
            if room < 0:
                raise Failed(TOO_LARGE, f"the blob is over max_size ({format_size(self._spec.max_size)})")
            work.claim(size)

        data, content_type = await read_blob(self._store, blob.key, blob.version, claim)
        # Java's extended client stores every body as plain text, whatever it holds.
        if self._spec.pointer == "sqs-extended" and (content_type or "").startswith("text/plain"):
            content_type = None
        work.blob_type = content_type
        work.replace_body(data)
        work.fetched = work.body

    def _locate(self, work: Work) -> BlobRef | None:
        if self._target_of is None:
            assert self._spec.key is not None
            given = evaluate(self._spec.key, work)
            if not isinstance(given, str):
                raise unusable(self._spec.key, work, given, "a blob's key")
            vet_key(given, self._prefix)
            return BlobRef(self._spec.store, self._bucket, self._prefix + given)
        target = self._target_of(work)
        if target is None:
            return None
        if not may_hold(self._bucket, target):
            raise Failed(MALFORMED, f"the pointer names another bucket than {self._bucket}")
        if self._owner and target.owner and target.owner != self._owner:
            raise Failed(MALFORMED, f"the pointer names another account than {self._owner}")
        key, version = target.key, target.version
        if not key.startswith(self._prefix):
            raise Failed(MALFORMED, f"the pointer's key is outside the prefix {self._prefix}")
        vet_key(key)
        if version and (len(version) > MAX_KEY_BYTES or not version.isprintable()):
            raise Failed(MALFORMED, "the blob's version is not usable")
        return BlobRef(self._spec.store, self._bucket, key, version)


def make_step(spec: FetchStep, context: Context) -> Step:
    return Fetch(spec, *context.stores[spec.store])
