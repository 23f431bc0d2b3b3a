"""Records as OpenTelemetry traces."""

import json
import os
import socket
import subprocess

import pytest

from harness import PEERS, TOP, eventually, read_line
from llm import MESSAGE, curl

OTEL = {
    "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318/",
    "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20collector%20key",
    "OTEL_RESOURCE_ATTRIBUTES": "team = tools",
}


class Collector:
    def __init__(self, log):
        self.log, self.process = log, None

    def start(self):
        starts = self.log.read_text().count("listening")
        with self.log.open("a") as log:
            command = [PEERS / "bin/python", "-P", TOP / "tests/mocks/collector.py", "4318"]
            self.process = subprocess.Popen(command, stdout=log)
        eventually(lambda: self.log.read_text().count("listening") > starts)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def spans(self, name=None):
        spans = [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line != "listening"]
        return [span for span in spans if name in (None, span["name"])]


@pytest.fixture
def collector(folder):
    (folder / "spans").touch()
    collector = Collector(folder / "spans")
    collector.start()
    yield collector
    collector.stop()


@pytest.fixture
def alice(cordon):
    user = cordon.as_user(2001)
    user.env |= OTEL
    yield user
    cordon.stop_all()
    eventually(lambda: not user.ps())
    user("prune", "--older-than", 0, "--force", check=True)


def test_a_run_is_one_trace_with_its_calls_and_alarms_and_no_prompt_or_secret(cordon, alice, collector):
    cordon.sh("true", "--name", "someone-elses")
    message = MESSAGE | {"messages": [{"role": "user", "content": "canary"}]}
    script = f"{curl(body=message)}; cat /etc/shadow; curl -s https://example.org/?canary; exit 3"
    alice.sh(script, "--llm", "anthropic", "--name", "mine", "--env", "PRIVATE=canary")
    alice("telemetry", check=True)

    (run,), (chat,), (alarm,) = map(collector.spans, ["run", "chat claude-haiku-4-5", "alarm"])
    record = alice.record()
    (usage,) = (line["usage"] for line in record if line["kind"] == "llm")
    assert (run["cordon.name"], run["cordon.status"], run["failed"], run["parent"]) == ("mine", 3, True, "")
    assert (run["service.name"], run["team"], len(run["trace"]), len(run["id"])) == (
        "cordon",
        "tools",
        32,
        16,
    )
    assert (chat["gen_ai.provider.name"], chat["gen_ai.request.model"]) == ("anthropic", "claude-haiku-4-5")
    assert chat["gen_ai.usage.output_tokens"] == usage["output"] > 0
    assert run["start"] < chat["start"] <= chat["end"] < run["end"]
    assert (alarm["failed"], alarm["message"], chat["failed"]) == (True, "open /etc/shadow", False)
    children = [span for span in collector.spans() if span != run]
    assert {(span["trace"], span["parent"]) for span in children} == {(run["trace"], run["id"])}
    assert len({span["id"] for span in collector.spans()}) == len(record) - 2
    assert [
        text for text in ["canary", os.environ["ANTHROPIC_API_KEY"]] if text in collector.log.read_text()
    ] == []
    assert "sent 0 spans" in alice("telemetry").stderr


def test_a_live_runs_alarm_goes_out_and_nothing_is_lost_while_the_collector_is_down(alice, collector):
    run = alice.live()
    exporter = alice.spawn("telemetry", "--follow")
    run.sh("cat /etc/shadow")
    eventually(lambda: collector.spans("alarm"))
    assert "already sending" in alice("telemetry").stderr

    collector.stop()
    run.sh("cat ~/.ssh/id_rsa")
    assert "will be sent later" in str(read_line(exporter.stderr))
    run.end()
    exporter.kill()
    exporter.wait()
    collector.start()
    alice.spawn("telemetry", "--follow")
    eventually(lambda: collector.spans("run"))
    assert len(collector.spans()) == len(alice.record()) - 2
    assert len(collector.spans("alarm")) == 2


def test_a_run_that_removes_itself_still_ends_its_trace(alice, collector):
    run = alice.live("--rm")
    alice.spawn("telemetry", "--follow")
    eventually(collector.spans)
    run.end()
    eventually(lambda: collector.spans("run"))


def test_a_collector_that_hangs_holds_up_no_run(alice):
    with socket.create_server(("127.0.0.1", 4318)) as silent:
        run = alice.live()
        alice.spawn("telemetry", "--follow")
        silent.settimeout(20)
        with silent.accept()[0]:
            assert run.sh("echo still here") == "still here"
            run.end()
            assert alice("audit", "verify", run.id).returncode == 0


@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ({"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=wrong"}, "HTTP 401"),
        ({"OTEL_EXPORTER_OTLP_HEADERS": "Bearer canary"}, "as NAME=VALUE"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": None}, "name the collector"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"}, "http:// or https://"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "usually port 4318"),
    ],
)
def test_a_wrong_setting_is_named_and_loses_nothing(alice, collector, env, complaint):
    alice.sh("true")
    failed = alice("telemetry", env=env)
    assert (failed.returncode, complaint in failed.stderr, "canary" in failed.stderr) == (125, True, False)
    alice("telemetry", check=True)
    assert len(collector.spans("run")) == 1
