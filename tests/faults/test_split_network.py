"""A split network, in namespaces of the test's own."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.split
@pytest.mark.parametrize("length", ["brief", pytest.param("long", marks=pytest.mark.long)])
def test_a_split_network_loses_no_record_repeats_no_action_and_is_nobodys_silence(tmp_path, length):
    script = Path(__file__).with_name("split_network.py")
    subprocess.run(["unshare", "--map-root-user", "--net", sys.executable, script, tmp_path, length], check=True)
