"""Tests the alerts and the dashboard.

Each checker is also given a spoiled file, on which it must fail.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from deployment import ALERTS, DASHBOARD, DEPLOY, MANUAL, PROMTOOL, fetch, spoiled, started
from programs import BIN, REPO, run, run_ranks
from service import eventually

FAST_SAVE = """
import shardkeep, sys
with shardkeep.Checkpointer(f"{sys.argv[1]}/fast", local=sys.argv[1], durable_every=1) as saver:
    saver.save(1, {"step": 1})
"""


def rules_of(text):
    return [rule for group in yaml.safe_load(text)["groups"] for rule in group["rules"]]


def queries_of(text):
    """Returns the dashboard's PromQL, as Grafana sends it when every variable is set to All."""
    dashboard = json.loads(text)
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    values = {"__rate_interval": "5m"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            queries.append(f"count by ({label}) ({selector})")
            values[variable["name"]] = variable["allValue"]
    return [re.sub(r"\$(\w+)", lambda match: values[match[1]], query) for query in queries]


def promtool(*command, status=0):
    done = run(PROMTOOL, *command, status=status)
    return done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_the_rules(tmp_path):
    config = DEPLOY / "prometheus/prometheus.yml"
    # The full check would look for the token's file.
    assert "SUCCESS" in promtool("check", "config", "--syntax-only", config)
    assert "SUCCESS" in promtool("check", "rules", "--lint-fatal", ALERTS)

    bad = tmp_path / "bad.yml"
    bad.write_text(spoiled(config, "credentials_file", "token_file"))
    assert "token_file" in promtool("check", "config", "--syntax-only", bad, status=1)
    bad.write_text(spoiled(ALERTS, " unless ", " except "))
    assert "parse error" in promtool("check", "rules", bad, status=1)


def test_each_alert_fires_and_stays_quiet_when_it_should(tmp_path):
    tests = shutil.copy(DEPLOY / "prometheus/alerts_test.yml", tmp_path)
    shutil.copy(ALERTS, tmp_path)
    assert "SUCCESS" in promtool("test", "rules", tests)

    # With rules that never fire, every alert's test must fail. That proves that each alert has a
    # case that expects it.
    rules = yaml.safe_load(ALERTS.read_text())
    for rule in rules["groups"][0]["rules"]:
        rule["expr"] = "no_such_metric"
    (tmp_path / ALERTS.name).write_text(yaml.safe_dump(rules))
    names = {rule["alert"] for rule in rules_of(ALERTS.read_text())}
    assert set(re.findall(r"alertname: (\w+)", promtool("test", "rules", tests, status=1))) == names
    cases = yaml.safe_load(Path(tests).read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == names


def test_each_alert_is_in_the_manual_and_points_into_the_runbook():
    headings = re.findall(r"^#+ (.*)", (REPO / "docs/how-to/operations.md").read_text(), re.M)
    anchors = {
        f"docs/how-to/operations.md#{heading.lower().replace(' ', '-')}" for heading in headings
    }
    rules = rules_of(ALERTS.read_text())
    assert {rule["annotations"]["runbook"] for rule in rules} <= anchors
    listed = re.findall(r"^\| `(Shardkeep\w+)`", MANUAL.read_text(), re.M)
    assert listed == [rule["alert"] for rule in rules]


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    """Returns /metrics for a job that has committed one save and misses a rank in the next.

    A second job uses the memory tier.
    """
    folder = tmp_path_factory.mktemp("scrape")
    model = folder / "model.safetensors"
    run(BIN / "demo_rank", "make", model)
    flags = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--catalog", folder / "catalog"]
    with (
        started(BIN / "shardkeepd", *flags, "--root", folder, stdout=subprocess.PIPE) as daemon,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SHARDKEEP_ADDRESS", daemon.stdout.readline().split()[-1])
        patch.setenv("SHARDKEEP_JOB", "lm")
        url = daemon.stdout.readline().split()[-1] + "metrics"
        run_ranks(2, BIN / "demo_rank", "save", model, folder / "step-1")
        run("env", "SHARDKEEP_JOB=fast", sys.executable, "-c", FAST_SAVE, folder)
        alone = ["env", "SHARDKEEP_LAUNCH=alone", "RANK=0", "WORLD_SIZE=2"]
        with started(*alone, BIN / "demo_rank", "save", model, folder / "step-2"):
            return eventually(lambda: "\nshardkeep_lagging_rank{" in (text := fetch(url)) and text)


def series_of(scrape):
    """Returns (name, labels, value) for each series, including what Prometheus itself adds."""
    target = {"job": "shardkeep", "instance": "a"}
    series = [("up", target, 1.0)]
    for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)", scrape, re.M):
        series.append((name, dict(re.findall(r'(\w+)="(.*?)"', labels)) | target, float(value)))
    return series


def unknown_names(scrape, query, template):
    """Returns the metrics, labels and label values in a query or legend that no series has."""
    unknown = set()
    labels = set(re.findall(r"\{\{ *(?:\$labels\.)?(\w+) *\}\}", template))
    for group in re.findall(r"\bby \((.*?)\)", query):
        labels |= set(group.split(", "))
    selectors = re.findall(r"\b(shardkeep_\w+|up)\b(?:\{(.*?)\})?", query)
    assert selectors, query
    for metric, matchers in selectors:
        found = [labels for name, labels, _ in series_of(scrape) if name == metric]
        if not found:
            unknown.add(metric)
            continue
        unknown |= (labels | set(re.findall(r"(\w+)[=!]", matchers))) - found[0].keys()
        for label, value in re.findall(r'(\w+)="(.*?)"', matchers):
            unknown |= {value} - {one.get(label) for one in found}
    return unknown


def test_the_alerts_name_what_a_scrape_has(scrape):
    def unknown(text):
        pairs = [(rule["expr"], rule["annotations"]["summary"]) for rule in rules_of(text)]
        return set().union(*(unknown_names(scrape, *pair) for pair in pairs))

    assert unknown(ALERTS.read_text()) == set()
    for old, new in [
        ("shardkeep_failed_saves", "shardkeep_lost_saves"),
        ("DATA_LOSS", "DAMAGED"),
        ("training_job", "run"),
    ]:
        assert unknown(spoiled(ALERTS, old, new)) == {new}


def test_the_dashboard_names_what_a_scrape_has(scrape):
    def unknown(text):
        targets = [target for panel in json.loads(text)["panels"] for target in panel["targets"]]
        pairs = [(target["expr"], target["legendFormat"]) for target in targets]
        pairs += [(query, "") for query in queries_of(text)]
        return set().union(*(unknown_names(scrape, *pair) for pair in pairs))

    assert unknown(DASHBOARD.read_text()) == set()
    assert unknown(spoiled(DASHBOARD, "{{state}}", "{{status}}")) == {"status"}
    assert unknown(spoiled(DASHBOARD, "by (code)", "by (cause)")) == {"cause"}


def test_every_query_of_the_dashboard_finds_data_in_a_scrape(scrape, tmp_path):
    inputs = [
        {
            "series": name + "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}",
            "values": f"{value:f} {value:f}",
        }
        for name, labels, value in series_of(scrape)
    ]

    def evaluate(text, status):
        checks = [{"expr": f"absent({query})", "eval_time": "1m"} for query in queries_of(text)]
        case = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
        (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [case]}))
        return promtool("test", "rules", tmp_path / "test.yml", status=status)

    assert "SUCCESS" in evaluate(DASHBOARD.read_text(), 0)
    assert "histogram_quantile" in evaluate(spoiled(DASHBOARD, "by (le, ", "by ("), 1)
    assert "parse error" in evaluate(spoiled(DASHBOARD, "sum by", "sum per"), 1)


def test_promtool_accepts_a_scrape(scrape):
    assert run(PROMTOOL, "check", "metrics", input=scrape).stderr == ""
    bad = scrape.replace("shardkeep_bytes_total", "shardkeep_bytes")
    assert "_total" in run(PROMTOOL, "check", "metrics", input=bad, status=3).stderr
