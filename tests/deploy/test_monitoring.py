"""The alerts, the dashboard and KEDA's queries, held against Prometheus's own engine and a real scrape."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import ROOT, program

ALERT_TESTS = Path(__file__).with_name("alerts.promtool.yaml")
ADDED_BY_PROMETHEUS = {"job", "namespace", "pod"}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rules_of(objects):
    (group,) = objects["PrometheusRule"]["spec"]["groups"]
    return group["rules"]


@pytest.fixture(scope="module")
def dashboard(everything):
    (found,) = (item for item in everything.all if "grafana_dashboard" in item["metadata"]["labels"])
    (text,) = found["data"].values()
    return json.loads(text)


@pytest.fixture(scope="module")
def panel_queries(dashboard):
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def test_each_alert_fires_when_it_should_and_only_then(helm, tmp_path):
    alerts = {"ruleLabels": {"team": "shop"}, "runbookUrl": "https://example.com/operations"}
    rendered = helm.render(base="everything", sidecar={"name": "orders", "alerts": alerts})
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rendered["PrometheusRule"]["spec"]))

    assert "SUCCESS" in promtool("test", "rules", shutil.copy(ALERT_TESTS, tmp_path))

    cases = [
        case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]
    ]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(rule["alert"], firing) for rule in rules_of(rendered) for firing in (True, False)}


def test_an_alert_can_be_tuned_or_left_out(helm):
    alerts = {"enabled": True, "givingUp": {"enabled": False}, "orphansAccumulating": {"perHour": 2000000}}
    rules = {rule["alert"]: rule["expr"] for rule in rules_of(helm.render(sidecar={"alerts": alerts}))}

    assert "SidecarGivingUp" not in rules
    assert rules["SidecarOrphansAccumulating"].endswith("> 2000000")
    assert all('namespace="shop"' in expression for expression in rules.values())


def test_each_alert_has_a_section_in_the_runbook(everything):
    headings = re.findall(r"^#+ `?(\w+)`?$", (ROOT / "docs" / "operations.md").read_text(), re.MULTILINE)
    assert {rule["alert"] for rule in rules_of(everything)} <= set(headings)


def test_the_dashboards_queries_parse(panel_queries, tmp_path):
    rules = [
        {"record": f"panel_{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(panel_queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in promtool("check", "rules", tmp_path / "rules.yaml")


def test_keda_adds_up_kafkas_lag_but_not_a_shared_queues(helm):
    queue = {"type": "nats", "servers": "nats://nats:4222", "stream": "EVENTS", "durable": "d"}
    sidecar = {"name": "o", "policy": {"sources": {"events": queue}}, "keda": {"lagPerReplica": 1000000}}
    triggers = helm.render(base="everything", sidecar=sidecar)["ScaledObject"]["spec"]["triggers"]

    assert [(trigger["metadata"]["query"], trigger["metadata"]["threshold"]) for trigger in triggers] == [
        ('max(sidecar_lag_messages{job="shop/o-sidecar", source="events"})', "1000000"),
        ('sum(sidecar_lag_messages{job="shop/o-sidecar", source="orders"})', "1000000"),
    ]


def test_every_metric_and_label_named_is_in_a_real_scrape(
    everything, dashboard, panel_queries, sidecar, nats_source, nats_store
):
    queries = [
        *panel_queries,
        *(variable["query"] for variable in dashboard["templating"]["list"] if variable["type"] == "query"),
        *(rule["expr"] for rule in rules_of(everything)),
        *(trigger["metadata"]["query"] for trigger in everything["ScaledObject"]["spec"]["triggers"]),
    ]
    steps = [
        {"fetch": {"store": "blobs", "key": "body.key"}},
        {"validate": str(sidecar.write("any.json", {}))},
    ]
    run = sidecar.start(sidecar.policy(nats_source, store=nats_store, steps=steps))
    run.wait_metric("sidecar_lag_messages", 0)
    # No message has come, so this also shows that each series starts at zero, as `increase` needs.
    families = text_string_to_metric_families(run.get("/metrics")[1])
    scraped = {sample.name: set(sample.labels) for family in families for sample in family.samples}

    for query in queries:
        (metric,) = set(re.findall(r"\bsidecar_\w+", query))
        grouped = ",".join(re.findall(r"by \((.*?)\)", query))
        labels = {*re.findall(r'(\w+)(?:=~?|![=~])"', query), *re.findall(r"\w+", grouped)}
        assert metric in scraped, query
        assert labels <= scraped[metric] | ADDED_BY_PROMETHEUS, query
