"""What other tools call our keys. They are never accepted, only used to suggest the right one."""

_OTHER_NAMES = {
    "attempts": "retries retry max_retries max_attempts max_deliver max_deliveries tries threshold",
    "backoff": "delay retry_delay interval wait",
    "max_backoff": "max_delay",
    "severity": "level log_level",
    "level": "severity log_level",
    "dead_letter": "dlq deadletter dead_letters sink destination action",
    "servers": "brokers broker bootstrap_servers url urls host hosts",
    "group": "group_id consumer_group",
    "durable": "consumer durable_name",
    "start": "auto_offset_reset offset",
    "queue_url": "queue url",
    "endpoint": "endpoint_url url",
    "username": "user",
    "password": "pass secret",
    "mechanism": "sasl_mechanism",
    "auth": "sasl",
    "tls": "ssl",
    "ca": "ca_file cafile",
    "cert": "cert_file certfile",
    "key": "key_file keyfile",
    "type": "kind",
    "path": "file folder dir directory route",
    "concurrency": "workers parallelism max_in_flight threads",
    "when": "if condition",
    "skip": "filter ignore drop",
    "validate": "schema",
    "older_than": "max_age ttl age",
    "sources": "inputs input",
    "sinks": "outputs output",
    "failures": "errors reasons",
    "listen": "port address",
}

SYNONYMS: dict[str, tuple[str, ...]] = {}
for _ours, _theirs in _OTHER_NAMES.items():
    for _name in _theirs.split():
        SYNONYMS[_name] = (*SYNONYMS.get(_name, ()), _ours)
