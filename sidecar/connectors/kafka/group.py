"""Membership of a consumer group, through aiokafka's coordinator."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from aiokafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import SubscriptionState
from aiokafka.protocol.group import LeaveGroupRequest

from sidecar.connectors.kafka.cluster import RETRY_DELAY, Cluster
from sidecar.connectors.kafka.errors import outage
from sidecar.policy.endpoints import KafkaSource
from sidecar.ports import Unavailable

COMMIT_TIMEOUT = 2.0


class CommitTooLarge(Unavailable):
    """The broker refuses the size of a commit's metadata."""


class _Subscription(SubscriptionState):  # type: ignore[misc]
    # aiokafka leaves a group that isn't polled. Here a source without room is waiting on purpose, and a stuck
    # event loop stops the heartbeats anyway.
    fetcher_idle_time = 0


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, revoked: Callable[[], Awaitable[None]], assigned: Callable[[list[TopicPartition]], None]
    ) -> None:
        self._revoked = revoked
        self._assigned = assigned

    async def on_partitions_revoked(self, _: object) -> None:
        await self._revoked()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._assigned(sorted(assigned))


class Group(GroupCoordinator):  # type: ignore[misc]
    """Joins at once. Every rebalance takes all partitions away, then hands out a new set."""

    def __init__(
        self,
        cluster: Cluster,
        endpoint: KafkaSource,
        revoked: Callable[[], Awaitable[None]],
        assigned: Callable[[list[TopicPartition]], None],
        failed: Callable[[BaseException], None],
    ) -> None:
        heartbeat = min(1.0, endpoint.session_timeout / 8)
        # How long the group waits for a member to rejoin: enough to hear of it, drain and commit.
        patience = max(endpoint.max_poll_interval, heartbeat + endpoint.rebalance_drain + COMMIT_TIMEOUT + 1)
        cluster.join_timeout = patience + cluster.timeout
        subscription = _Subscription()
        subscription.subscribe(set(endpoint.topics), _Listener(revoked, assigned))
        super().__init__(
            cluster,
            subscription,
            group_id=endpoint.group,
            session_timeout_ms=int(endpoint.session_timeout * 1000),
            heartbeat_interval_ms=int(heartbeat * 1000),
            rebalance_timeout_ms=int(patience * 1000),
            retry_backoff_ms=int(RETRY_DELAY * 1000),
            enable_auto_commit=False,
        )
        self._failed = failed
        self._coordination_task.add_done_callback(self._ended)

    async def commit(self, offsets: Mapping[TopicPartition, tuple[int, str]], timeout: float) -> None:
        """Raises `Unavailable`. aiokafka's own `commit_offsets` would go on after the deadline."""
        wanted = {place: OffsetAndMetadata(*commit) for place, commit in offsets.items()}
        try:
            async with asyncio.timeout(timeout):
                while True:
                    await self.ensure_coordinator_known()
                    # With no generation, a broker would take it unchecked whenever the group is empty.
                    if self.generation < 0:
                        raise errors.UnknownMemberIdError
                    try:
                        await self._do_commit_offsets(None, wanted)
                        return
                    except errors.KafkaError as error:
                        if not error.retriable:
                            raise
                    await asyncio.sleep(RETRY_DELAY)
        except (errors.OffsetMetadataTooLargeError, errors.InvalidCommitOffsetSizeError):
            raise CommitTooLarge(
                f"the Kafka group `{self.group_id}` refuses a commit's metadata as too large; "
                "see the broker's `offset.metadata.max.bytes`"
            ) from None
        except (TimeoutError, errors.KafkaError) as error:
            raise outage(f"can't commit to the Kafka group `{self.group_id}`", error) from None

    async def stop(self) -> None:
        """Take no more part in rebalances, even in one that is under way. Commits still work."""
        self._coordination_task.cancel()
        await asyncio.wait([self._coordination_task])
        await self._stop_heartbeat_task()

    async def leave(self, timeout: float) -> None:
        """Let the others take over now, not after `session_timeout`."""
        if self.member_id and self.coordinator_id is not None:
            # Not on the group's own connection, where a join may still be waiting.
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._client.ask(
                        self.coordinator_id, LeaveGroupRequest(self.group_id, self.member_id)
                    )

    async def _stop_heartbeat_task(self) -> None:
        """As aiokafka's, whose heartbeat would swallow a cancellation that is meant for the waiting task."""
        task, self._heartbeat_task = self._heartbeat_task, None  # type: ignore[has-type]
        if task:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # It has been reported, or no longer matters.

    def start_commit_offsets_refresh_task(self, _: object) -> None:
        """Only aiokafka's fetcher needs it."""

    def _push_error_to_user(self, error: Exception) -> Any:
        self._failed(outage(f"can't join the Kafka group `{self.group_id}`", error))
        return asyncio.wait([self._closing])

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._failed(outage(f"lost the Kafka group `{self.group_id}`", error))
