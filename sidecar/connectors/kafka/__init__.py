"""Kafka, on aiokafka's connections, group coordinator and record codecs.

Its consumer and producer classes are left out. They lose records when one partition fails to decode, refuse
header names that aren't UTF-8, create topics by looking them up, hide why a connection failed, and make every
partition of a broker wait for the slowest.
"""

import logging

# aiokafka logs each retry as an error. What matters reaches the operator once, as an outage with its cause.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
