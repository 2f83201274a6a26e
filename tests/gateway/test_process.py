"""The `stoker` command as a process: reloads, signals, and what it leaves on disk."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.gateways import Gateway, in_order, local, paid, until
from tests.support.upstreams import Turn


def test_a_reload_takes_effect_drops_no_request_and_survives_a_bad_edit(launch, engine, second_engine):
    gate = threading.Event()
    engine.script(Turn("Still here.", gate=gate))
    gateway, page = launch(backends={"old": local(engine)}), {"origin": "app://obsidian.md"}
    assert gateway.chat(headers=page).status == 403
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(gateway.chat)
        until(lambda: engine.requests)
        gateway.save({"backends": {"new": local(second_engine)}, "server": {"cors": [page["origin"]]}})
        until(lambda: gateway.status()["routes"] == {"auto": ["new"]})
        gate.set()
        assert b"Still here." in under_way.result().body
    assert [gateway.chat(headers=each).status for each in (page, {"origin": "https://example.test"})] == [200, 403]
    assert "next start" not in gateway.log

    gateway.save({"backends": {"new": local(second_engine, contxt=5)}})
    assert "Did you mean `context`?" in until(lambda: gateway.status()["config_error"])
    assert gateway.chat().backend == "new"

    refusals = gateway.log.count("not reloaded")
    gateway.process.send_signal(signal.SIGHUP)
    until(lambda: gateway.log.count("not reloaded") > refusals)


def test_sigterm_drains_and_no_text_or_secret_is_left_behind(launch, start, engine, openai_api, tmp_path):
    gate = threading.Event()
    engine.script(Turn(status=500, error="choked on zebra-prompt"))
    openai_api.script(Turn("zebra-answer", gate=gate))
    config = {"backends": {"small": local(engine), "big": paid(openai_api)}, "routes": in_order("small", "big")}
    gateway = launch(**config)
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(gateway.chat, [{"role": "user", "content": "zebra-prompt"}], stream=True)
        until(lambda: openai_api.requests)
        gateway.process.terminate()
        gate.set()
        reply = under_way.result()

    assert (b"zebra-answer" in reply.body, gateway.process.wait(20)) == (True, 0)
    assert "$10 a day" in gateway.log
    left = gateway.log.encode() + b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert (reply.id.encode() in left, b"zebra" in left, b"sk-up" in left) == (True, False, False)
    record = start(**config).record(reply.id)  # on disk it is compressed
    assert (record["status"], "zebra" in str(record), "sk-up" in str(record)) == ("ok", False, False)


def test_check_says_what_a_config_sets_up_or_where_it_is_wrong(tmp_path, engine):
    gateway = Gateway(tmp_path, {"backends": {"small": local(engine)}})
    good = gateway.command("check")
    gateway.save({"backends": {"small": local(engine)}, "routes": in_order("smal")})
    bad = gateway.command("check")
    assert (good.returncode, "route auto: small" in good.stdout) == (0, True)
    assert (bad.returncode, "stoker.yaml:11:" in bad.stderr, "Did you mean `small`?" in bad.stderr) == (1, True, True)


def test_a_key_made_local_only_binds_its_requests_under_way(launch, engine, openai_api):
    gate = threading.Event()
    engine.script(Turn(status=500, gate=gate))
    key = {"name": "me", "key": "secret-me", "admin": True}
    backends = {"small": local(engine), "big": paid(openai_api)}
    gateway = launch(backends=backends, routes=in_order("small", "big"), keys=[key])
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(gateway.chat)
        until(lambda: engine.requests)
        gateway.save(gateway.config | {"keys": [key | {"local_only": True}]})
        until(lambda: "Config reloaded" in gateway.log)
        gate.set()
        assert (under_way.result().status, openai_api.requests) == (502, [])
