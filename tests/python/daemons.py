"""What tests do to a private daemon from outside."""

import os
import re
import signal
import urllib.request
from contextlib import contextmanager

import pytest

import forebay
from support import PATIENCE


def crash(client):
    """Kills a daemon that has a state_dir, and closes its client."""
    os.kill(client.pid, signal.SIGKILL)
    with pytest.raises(forebay.DataLoss, match="SIGKILL"):
        client.close()


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def scrape(client):
    """Its metrics by series, without "forebay_"."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(client.metrics_url, timeout=PATIENCE) as page:
        found = re.findall(r"(?m)^forebay_(.*) (\S+)$", page.read().decode())
    return {series: float(value) for series, value in found}


def metric(client, series):
    return scrape(client)[series]
