"""Kafka's record batches as bytes, for tests that damage them."""

import struct

from aiokafka.record.util import calc_crc32c

from sidecar.connectors.kafka import batches


def records_in(data):
    return [record for batch in batches.split(data, None, 0) for record in batches.decode(batch, 0)]


def with_a_true_checksum(batch):
    """And a true length, as a producer's bug would leave it, so that the damage reaches the decoders."""
    checked = batch[21:]
    return batch[:8] + struct.pack(">i5sI", len(batch) - 12, batch[12:17], calc_crc32c(checked)) + checked
