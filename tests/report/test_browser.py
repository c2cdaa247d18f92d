import os
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from segaug.api import review

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
    "--virtual-time-budget=2000",
    "--dump-dom",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


def browse(page, profile):
    """The page's DOM, the paths that it asked for, and its console.

    The page's policy turns a request for any other address into a console error.
    """
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=page.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{page.name}"
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={profile}", address]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
        server.shutdown()
    return result.stdout, requests, [it for it in result.stderr.splitlines() if ":CONSOLE" in it]


@pytest.mark.parametrize("run", ["plain_run", "wide_run"])
def test_the_report_asks_for_nothing_and_logs_nothing(run, request, tmp_path):
    dom, requests, console = browse(request.getfixturevalue(run).report_file, tmp_path)
    assert "&lt;b&gt;a&amp;b&lt;/b&gt;" in dom
    assert (requests, console) == (["/report.html"], [])


def test_nor_does_the_review(plain_run, tmp_path):
    review(plain_run.folder, out=tmp_path / "review.html")
    dom, requests, console = browse(tmp_path / "review.html", tmp_path / "profile")
    assert "a&amp;0.png" in dom
    assert (requests, console) == (["/review.html"], [])


def test_a_request_would_be_noticed(plain_run, tmp_path):
    page = tmp_path / "page.html"
    page.write_bytes(plain_run.report_file.read_bytes() + b'<img src="stray.png">')
    assert "stray.png" in "".join(browse(page, tmp_path / "profile")[2])
