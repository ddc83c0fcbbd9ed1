"""Forked process groups. Each test runs in a new interpreter, which has no threads of the test runner."""

import subprocess
import sys

import pytest

from thalweg.support.process_group import CAN_FORK

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="Process groups need fork.")


def run_script(source):
    """Return the exit code and stdout, once all processes that inherited stdout have exited."""
    imports = "import os, signal, threading, time\nfrom thalweg.support.process_group import *\n"
    result = subprocess.run(
        [sys.executable, "-c", imports + source], capture_output=True, text=True, timeout=20
    )
    return result.returncode, result.stdout


def test_computing_thread_is_busy_and_waiting_thread_is_not():
    assert run_script("""
def spin():
    while True:
        pass

threading.Thread(target=threading.Event().wait, daemon=True).start()
while has_busy_threads():
    time.sleep(0.01)
threading.Thread(target=spin, daemon=True).start()
while not has_busy_threads():
    time.sleep(0.01)
""") == (0, "")


def test_send_to_exited_peer_does_not_raise_sigpipe():
    assert run_script("""
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
print("buffered")
with fork_process_group(2, lambda group: None) as group:
    group.wait_for_message(1, 20.0)
    group.send(1, "message")
""") == (0, "buffered\n")


def test_child_exits_when_the_parent_is_killed():
    assert run_script("""
with fork_process_group(2, lambda group: (group.send(0, "ready"), time.sleep(30))) as group:
    group.receive(1)
    os.kill(os.getpid(), signal.SIGKILL)
""") == (-9, "")
