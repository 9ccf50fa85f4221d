import json
import signal

import pytest

from tests.admin.page.conftest import browser  # noqa: F401
from tests.support.processes import TOKENGAP, Process, get, run
from tests.tools.report.paper import assert_prints_whole

PORTS = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]


class Demo(Process):
    def __init__(self, folder, *flags):
        super().__init__(folder, [TOKENGAP, "demo", *PORTS, *flags])

    def ready(self):
        self.wait_until(lambda: "/metrics" in self.stderr)


def test_the_demo_prints_its_page_and_stops_on_ctrl_c(start):
    demo = start(Demo)
    assert get(demo.stderr.split("page")[1].split()[0])[0] == 200
    demo.wait_until(lambda: "longest gap" in demo.stderr)
    demo.process.send_signal(signal.SIGINT)
    assert (demo.process.wait(20), "Traceback" in demo.stderr) == (0, False)


@pytest.mark.slow
def test_the_proxy_names_each_fault_and_its_log_shows_them(start, tmp_path, request):
    demo = start(Demo, "--json", "--log", tmp_path / "demo.jsonl")
    demo.wait_until(lambda: "begins again" in demo.stderr, seconds=170)
    scenes = [json.loads(line) for line in demo.stderr.splitlines() if line.startswith("{")]
    faults = ["smooth", "model", "upstream_buffer", "proxy", "client"]
    story = ["one run", "path buffered", "prefill", "team=research", "path clear", "nearly full", "overload"]
    assert [scene["verdict"] for scene in scenes] == [scene["expected"] for scene in scenes] == faults + story
    report = run("report", tmp_path / "demo.jsonl", "--check", "--html", tmp_path / "demo.html")
    assert (report.returncode, "Room left" in report.stdout) == (1, True)
    page = request.getfixturevalue("browser").new_page()  # only here, so that it does not disturb the scenes
    page.goto((tmp_path / "demo.html").as_uri())
    assert "team=research" in assert_prints_whole(page, tmp_path)
