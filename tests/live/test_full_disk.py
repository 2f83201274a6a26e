"""The ledger and the log on a disk that really fills up: a small tmpfs, in a mount namespace of its own."""

import errno
import subprocess
from pathlib import Path

import pytest

from tests.support.gateways import STOKER, Gateway, in_order, local, paid, until
from tests.support.upstreams import Turn

ON_A_SMALL_DISK = 'mount -t tmpfs -o size=8m tmpfs "$1" && exec "$2" serve --config "$3" > "$1/log.txt" 2>&1'


def is_ready(gateway):
    try:
        return gateway.request("/ready").status == 200
    except OSError:
        return False


def test_a_full_disk_stops_only_budgeted_spending_and_loses_no_record(stack, tmp_path, engine, openai_api):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    backends = {"big": paid(openai_api), "first": local(engine), "second": local(engine)}
    gateway = Gateway(tmp_path, {"state_dir": "disk/state", "backends": backends, "routes": in_order(*backends)})
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh"]
    stoker = stack.enter_context(subprocess.Popen([*command, tmp_path / "disk", STOKER, gateway.path]))
    stack.callback(stoker.terminate)
    until(lambda: is_ready(gateway), 60)
    disk = Path(f"/proc/{stoker.pid}/root{tmp_path}/disk")
    with pytest.raises(OSError) as full:
        (disk / "ballast").write_bytes(bytes(9 << 20))
    assert full.value.errno == errno.ENOSPC

    engine.default = lambda request: Turn(status=500 if request.number % 3 == 1 else 200)  # each failure is logged
    replies = [gateway.chat(stream=bool(number % 2)) for number in range(300)]

    assert ({b"Hello." in reply.body for reply in replies}, openai_api.requests) == ({True}, [])
    assert until(lambda: gateway.status()["ledger"]["is_failing"])
    assert replies[-1].id not in (disk / "log.txt").read_text()
    (disk / "ballast").unlink()
    until(lambda: gateway.status()["ledger"] == {"is_failing": False, "waiting_records": 0, "dropped_records": 0})
    assert {gateway.record(reply.id)["status"] for reply in replies} == {"ok"}
    assert gateway.chat().backend == "big"
