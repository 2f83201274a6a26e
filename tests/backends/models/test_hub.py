import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

from backends.models.choice import choose_model, choose_mtp_draft
from backends.models.errors import ModelError
from backends.models.header import read_header
from backends.models.resolve import header_for, local_gguf, mtp_draft_for, projector_for, resolve_gguf
from tests.backends.models.made_up import GRANITE, weights, write_folder, write_gguf
from tests.backends.models.scripted_hub import ScriptedHub

SHARDS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
QUANTS = ["m-BF16.gguf", "m.f16.gguf", "m-Q4_K_M.gguf", "m-Q6_K.gguf", "m-Q6_K_L.gguf", "mmproj-m-F16.gguf", *SHARDS]


@pytest.fixture
def hub(cache, monkeypatch):
    with ScriptedHub() as server:
        server.files = {name: name.encode() for name in QUANTS}
        # The library reads its environment once, so this process is told directly and its children by variables.
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        server.environment = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(cache / "hub"), "HOME": str(cache)}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.released.set()
        server.shutdown()


def publish(hub, folder):
    hub.files = {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [(None, ["m-Q4_K_M.gguf"]), ("F16", ["m.f16.gguf"]), ("q6_k", ["m-Q6_K.gguf"]), ("Q8_0", SHARDS)],
)
def test_a_quant_is_matched_as_a_whole_word_in_any_case(quant, chosen):
    assert choose_model("org/repo", QUANTS, quant) == chosen


def test_an_ambiguous_quant_is_not_guessed():
    files = ["small-Q8_0.gguf", "large-Q8_0.gguf"]
    with pytest.raises(ModelError, match=r"several files.*large-Q8_0, small-Q8_0"):
        choose_model("org/repo", files, "Q8_0")
    assert choose_model("org/repo", files, "LARGE-Q8_0") == ["large-Q8_0.gguf"]


@pytest.mark.parametrize("quant", [None, "Q4_0"])
@pytest.mark.parametrize(
    "draft", ["mtp-m-Q4_0", "dflash-m-Q4_0", "dspark-m-Q4_0", "eagle3-m-Q4_0", "MTP/m-Q4_0", "m-MTP-Q4_0", "mtp-Q4_K_M"]
)
def test_a_draft_is_never_taken_for_the_model(draft, quant):
    assert choose_model("org/repo", ["m-Q4_0.gguf", f"{draft}.gguf"], quant) == ["m-Q4_0.gguf"]


def test_a_model_that_has_its_mtp_layers_inside_is_a_model():
    files = ["m-27B-MTP-Q4_K_M.gguf", "m-27B-MTP-Q8_0.gguf"]
    assert choose_model("org/repo", files, "Q8_0") == files[1:]
    assert choose_mtp_draft(files, files[1]) is None


@pytest.mark.parametrize(
    ("others", "draft"),
    [
        (["mtp-m-Q4_0.gguf", "mtp-m-Q8_0.gguf", "m-UD-Q4_K_XL.gguf"], "mtp-m-Q8_0.gguf"),
        (["mtp-m.gguf"], "mtp-m.gguf"),
        (["dflash-m-Q8_0.gguf"], None),
        (["other-Q8_0.gguf", "mtp-other-Q8_0.gguf"], None),
    ],
)
def test_a_model_gets_its_own_mtp_draft(others, draft):
    assert choose_mtp_draft(["m-Q8_0.gguf", *others], "m-Q8_0.gguf") == draft


def test_the_mtp_draft_is_fetched_with_its_model(hub):
    hub.files["mtp-m-Q4_K_M.gguf"] = b"draft"
    assert resolve_gguf("org/repo").read_text() == "m-Q4_K_M.gguf"
    hub.requests.clear()
    assert mtp_draft_for("org/repo").read_text() == "draft"
    assert not hub.requests


def test_all_shards_and_the_projector_are_fetched_once_and_then_need_no_network(hub):
    assert local_gguf("hf:org/repo:q8_0") is None and not hub.requests
    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(resolve_gguf, ["hf:org/repo:q8_0"] * 3))
    assert [file.read_text() for file in sorted(first.parent.iterdir())] == SHARDS
    assert [name for name, _ in hub.downloads] == [*SHARDS, "mmproj-m-F16.gguf"]
    hub.requests.clear()
    assert resolve_gguf("org/repo:Q8_0") == local_gguf("hf:org/repo:Q8_0") == first
    assert projector_for("hf:org/repo:Q8_0").read_text() == "mmproj-m-F16.gguf"
    assert not hub.requests


def test_a_model_deleted_from_the_cache_is_fetched_again(hub):
    resolve_gguf("org/repo").resolve().unlink()
    assert local_gguf("org/repo") is None
    assert resolve_gguf("org/repo").read_text() == "m-Q4_K_M.gguf"


def test_a_missing_quant_lists_the_models_that_exist(hub):
    with pytest.raises(ModelError, match=r"has no Q2_K.*m-BF16, m-Q4_K_M") as raised:
        resolve_gguf("hf:org/repo:Q2_K")
    assert "mmproj" not in str(raised.value)


def test_an_unknown_repository_is_explained(hub):
    with pytest.raises(ModelError, match=r"org/typo.*404.*HF_TOKEN"):
        resolve_gguf("org/typo")


def test_a_damaged_download_is_discarded(hub):
    hub.damaged = True
    with pytest.raises(ModelError, match="damaged"):
        resolve_gguf("org/repo")
    hub.damaged = False
    assert resolve_gguf("org/repo").read_text() == "m-Q4_K_M.gguf"


def test_a_killed_download_resumes_where_it_stopped(hub, cache, capsys):
    held = 100_000
    hub.files = {"m.gguf": random.Random(0).randbytes(held + 2000)}
    hub.stall_at_byte = held
    code = "from backends.models.resolve import resolve_gguf; resolve_gguf('org/repo')"
    with subprocess.Popen([sys.executable, "-c", code], env=hub.environment) as process:
        while process.poll() is None and sum(file.stat().st_size for file in cache.rglob("*.incomplete")) < held:
            time.sleep(0.02)
        process.kill()
    hub.stall_at_byte = None
    assert resolve_gguf("org/repo").read_bytes() == hub.files["m.gguf"]
    assert hub.downloads == [("m.gguf", 0), ("m.gguf", held)]
    assert "resuming at" in capsys.readouterr().err
    assert all("org/repo" in path or "/storage/" in path for path in hub.requests)  # no telemetry


def test_a_safetensors_repository_is_imported_at_the_quant_asked_for(hub, tmp_path):
    publish(hub, write_folder(tmp_path / "tiny", sharded=True))
    assert read_header(resolve_gguf("org/repo")).tensors[0].type == "Q8_0"
    assert read_header(resolve_gguf("hf:org/repo:bf16")).tensors[0].type == "BF16"
    with pytest.raises(ModelError, match="imports as Q8_0, F16, BF16, F32"):
        resolve_gguf("hf:org/repo:Q4_K_M")
    hub.requests.clear()
    assert resolve_gguf("org/repo") == local_gguf("org/repo")
    assert projector_for("org/repo") is None and not hub.requests


@pytest.mark.parametrize("options", [{"config": {"architectures": ["Other"]}}, {"tokenizer": {"pre_tokenizer": None}}])
def test_a_model_is_refused_before_its_weights_are_downloaded(hub, tmp_path, options):
    publish(hub, write_folder(tmp_path / "tiny", **options))
    with pytest.raises(ModelError, match=r"org/repo.*convert_hf_to_gguf"):
        resolve_gguf("org/repo")
    assert ("model.safetensors", 0) not in hub.downloads


def test_the_header_of_a_split_model_is_read_without_its_weights(hub, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    write_gguf(folder / "m.gguf", {"block_count": 3, "notes": "longer than one read" * 70_000}, shard_tensors=1)
    hub.files = {file.name: file.read_bytes() + bytes(8_000_000) for file in folder.iterdir()}

    assert header_for("hf:org/repo") == read_header(folder / "m-00001-of-00003.gguf")
    assert hub.served_bytes < 5_000_000
    assert local_gguf("hf:org/repo") is None


def test_the_header_of_an_import_is_known_from_its_config_alone(hub, tmp_path):
    publish(hub, write_folder(tmp_path / "source", weights(moe=True), config=GRANITE))

    foreseen = header_for("hf:org/repo")

    assert [name for name, _ in hub.downloads] == ["config.json"]
    assert header_for(str(tmp_path / "source")) == foreseen
    imported = read_header(resolve_gguf("hf:org/repo"))
    assert foreseen.tensors == imported.tensors
    assert foreseen.metadata["granitemoe.expert_count"] > 1
    assert foreseen.block_count == imported.block_count
