"""The docs' ways to turn a test run into feedback, run as they are printed."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.gateways import STOKER, in_order, local

PAGE = (Path(__file__).parents[2] / "docs/checks.md").read_text()
HOOK = json.loads(re.search(r'^\{"hooks".*?(?=^```)', PAGE, re.DOTALL | re.MULTILINE)[0])["hooks"]["Stop"][0]["hooks"][
    0
]
AFTER_A_RUN = re.search(r"^```sh\n(pytest.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


@pytest.mark.skipif(not shutil.which("jq"), reason="the hook needs jq")
@pytest.mark.parametrize("command", [HOOK["command"], AFTER_A_RUN], ids=["hook", "by hand"])
@pytest.mark.parametrize(("test", "verdict"), [(None, None), ("assert 1", "accepted"), ("assert 0", "rejected")])
def test_only_tests_that_ran_give_a_verdict(start, engine, command, test, verdict):
    gateway = start(backends={"small": local(engine)}, routes=in_order("small"))
    reply = gateway.chat(headers={"x-claude-code-session-id": "s1"})
    project = gateway.folder  # it has the stoker.yaml, so it serves as the home folder too
    if test:
        (project / "test_it.py").write_text(f"def test_it(): {test}")
    env = os.environ | {
        "HOME": str(project),
        "PATH": f"{Path(STOKER).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    subprocess.run(command, shell=True, input=b'{"session_id": "s1"}', cwd=project, env=env, check=True, timeout=120)
    assert gateway.record(reply.id)["verdict"] == verdict
