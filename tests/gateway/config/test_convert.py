"""`stoker init --from` carries over what it can, names the rest, and writes no secret."""

import random
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config.reader import read_config
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.policy import Policy
from gateway.setup.convert.conversion import converted

LITELLM = """
shared: &azure {api_version: 2026-10-01, api_key: hush-azure}
credential_list:
  - credential_name: aws
    credential_values: {aws_region_name: eu-west-1, aws_access_key_id: hush-id, aws_secret_access_key: hush-aws}
model_list:
  - model_name: smart
    litellm_params: {<<: *azure, model: azure/east, api_base: "https://east.example.com", order: 2, rpm: 60}
    model_info: {input_cost_per_token: 3e-07, output_cost_per_token: 0.0000012}
  - model_name: smart
    litellm_params: {model: bedrock/us.anthropic.claude-haiku-5-5, litellm_credential_name: aws, order: 1}
  - model_name: My Llama
    litellm_params: {model: hosted_vllm/llama, api_base: "http://gpu1:8000/v1", api_key: none}
  - model_name: My Llama
    litellm_params: {model: hosted_vllm/llama, api_base: "http://gpu2:8000/v1"}
  - model_name: private
    litellm_params:
      model: openai/some/model
      api_base: https://openrouter.ai/api/v1
      api_key: os.environ/ROUTER_KEY
      extra_headers: {X-Title: team, X-Pass: hush-header}
      extra_body: {provider: {zdr: true}, access_token: hush-body}
      store: false
    model_info: {input_cost_per_token: 0, output_cost_per_token: 0}
  - {model_name: vectors, litellm_params: {model: openai/bge-embed, api_base: "http://10.0.0.5:8080"}}
  - {model_name: "anthropic/*", litellm_params: {model: "anthropic/*"}}
router_settings:
  fallbacks: [{My Llama: [smart, gone]}]
  model_group_alias: {gpt-4: smart, hidden: {model: private, hidden: true}}
litellm_settings: {max_budget: 50, budget_duration: 30d, unheard_of: hush-unknown}
general_settings: {master_key: hush-master, allowed_ips: [10.0.0.1], database_url: "postgresql://u:hush-db@db/x"}
guardrails: [{guardrail_name: pii, litellm_params: {api_key: hush-guard}}]
"""
SWAP = """
globalTTL: 600
apiKeys: [hush-client, "${env.TEAM_KEY}"]
macros:
  size: 4096
  server: |
    llama-server --port ${PORT} --host 0.0.0.0
    # it's ${gone}
models:
  small:
    macros: {size: 8192, heat: 0.5}
    cmd: |
      ${server} -m small.gguf \\
      # -ngl 0
      -c ${size} --chat-template-kwargs '{"think": false}'
    aliases: [gpt-4o-mini]
    env: [CUDA_VISIBLE_DEVICES=1, HF_TOKEN=hush-env]
    filters: {stripParams: top_k, setParams: {temperature: "${heat}"}}
  hub: {cmd: "${server} -hf org/repo-GGUF:Q8_0", ttl: 0}
  boxed:
    cmd: docker run --name ${MODEL_ID} -e HF_TOKEN=hush-docker -p 9000:9000 image --port 9000 --api-key hush-flag
    proxy: http://localhost:9000
    useModelName: org/boxed
  broken: {cmd: "${nowhere}"}
groups: {all: {members: [small]}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.gguf").touch()


def convert(text):
    Path("old.yaml").write_text(text if isinstance(text, str) else yaml.safe_dump(text))
    return converted(Path("old.yaml"))


def policy_of(text):
    Path("new.yaml").write_text(new := convert(text))
    return Policy(read_config(Path("new.yaml"), {name: name for name in re.findall(r"\$\{(\w+)\}", new)}))


def backends_for(text, model):
    policy = policy_of(text)
    return [policy.config.backends[name] for name in policy.resolve(model, None).route.backends]


def warnings_in(text):
    return re.split("Carried over, with|Not carried over", convert(text).partition("CHECK THESE")[2])[0]


def one_model(**settings):
    return {"model_list": [{"model_name": "m", "litellm_params": {"model": "ollama/m"}}], **settings}


@pytest.mark.parametrize("text", [LITELLM, SWAP], ids=["litellm", "llama-swap"])
class TestEitherKind:
    def test_init_writes_it_and_shows_no_secret(self, text):
        Path("old.yaml").write_text(text)
        result = CliRunner().invoke(app, ["init", "--from", "old.yaml", "--yes"])
        assert result.exit_code == 0
        assert "hush" not in result.output + Path("stoker.yaml").read_text()

    def test_init_overwrites_nothing(self, text):
        Path("old.yaml").write_text(text)
        Path("stoker.yaml").write_text("mine")
        assert CliRunner().invoke(app, ["init", "--from", "old.yaml", "--yes"]).exit_code == 1
        assert Path("stoker.yaml").read_text() == "mine"

    @pytest.mark.parametrize("command", ["check", "serve"])
    def test_other_commands_point_to_it(self, text, command):
        Path("old.yaml").write_text(text)
        assert "stoker init --from old.yaml" in str(CliRunner().invoke(app, [command, "-c", "old.yaml"]).exception)

    def test_every_variable_is_named_at_the_top(self, text):
        heading, _, body = convert(text).partition("\n\n")
        assert set(re.findall(r"\$\{(\w+)\}", body)) <= set(re.findall(r"\w+", heading))

    def test_a_name_that_was_unknown_stays_unknown(self, text):
        with pytest.raises(Failure):
            policy_of(text).resolve("other", None)

    def test_a_value_of_the_wrong_kind_gives_a_config_or_a_reason(self, text):
        chance = random.Random(1)
        for _ in range(10):
            part = whole = yaml.safe_load(text)
            while True:
                key = chance.choice(list(part) if isinstance(part, dict) else range(len(part)))
                if not isinstance(part[key], dict | list) or chance.random() < 0.2:
                    break
                part = part[key]
            part[key] = chance.choice([None, -1, "${", "é\n'", [[]], {"a": 1}, True])
            try:
                told = convert(whole)
            except UserError as error:
                told = str(error)
            assert "hush" not in told


def test_a_group_is_tried_in_order_and_then_its_fallbacks():
    assert [each.model for each in backends_for(LITELLM, "My Llama")] == [
        "llama",
        "bedrock/us.anthropic.claude-haiku-5-5",
        "azure/east",
    ]


def test_deployments_that_differ_in_address_are_replicas():
    assert backends_for(LITELLM, "My Llama")[0].url == ("http://gpu1:8000/v1", "http://gpu2:8000/v1")


def test_regions_versions_and_prices_carry_over():
    bedrock, azure = backends_for(LITELLM, "gpt-4")
    assert bedrock.options["aws_region_name"].get_secret_value() == "eu-west-1"
    assert azure.options["api_version"].get_secret_value() == "2026-10-01"
    assert (azure.price.input, azure.price.output) == (0.3, 1.2)


def test_privacy_options_carry_over():
    (backend,) = backends_for(LITELLM, "hidden")
    assert (backend.model, backend.is_local) == ("openrouter/some/model", False)
    assert backend.extra_body.items() >= {"store": False, "provider": {"zdr": True}}.items()


def test_a_server_at_a_private_address_is_local():
    (backend,) = backends_for(LITELLM, "vectors")
    assert (backend.is_local, backend.serves) == (True, "embedding")


def test_keys_stay_required():
    assert [key.admin for key in policy_of(LITELLM).config.keys] == [True]
    assert [key.key.get_secret_value() for key in policy_of(SWAP).config.keys] == ["STOKER_CLIENT_KEY", "TEAM_KEY"]


def test_lost_restrictions_are_warned_of():
    warnings = warnings_in(LITELLM) + warnings_in(SWAP)
    lost = ("rpm", "allowed_ips", "database_url", "guardrails", "stripParams")
    assert [name for name in lost if name not in warnings] == []


def test_all_else_that_is_left_out_is_named():
    told = "".join(convert(text).partition("Not carried over")[2] for text in (LITELLM, SWAP))
    assert [name for name in ("anthropic/*", "gone", "unheard_of", "models.broken", "groups") if name not in told] == []


@pytest.mark.parametrize(
    ("duration", "usd", "per"), [("24h", 70, "day"), ("7d", 70, "week"), ("1mo", 70, "month"), ("14d", 5, "day")]
)
def test_a_budget_allows_no_more_than_before(duration, usd, per):
    budget = policy_of(one_model(litellm_settings={"max_budget": 70, "budget_duration": duration})).config.budget
    assert (budget.usd, budget.per) == (usd, per)


def test_included_files_add_their_models_once():
    Path("more.yaml").write_text(yaml.safe_dump(one_model(include=["old.yaml"])))
    assert [each.engine for each in backends_for({"include": ["more.yaml"]}, "m")] == ["ollama"]


def test_llama_server_becomes_the_engine():
    (backend,) = backends_for(SWAP, "gpt-4o-mini")
    assert (backend.engine, backend.model) == ("llama.cpp", str(Path("small.gguf").absolute()))
    assert (backend.context, backend.idle_unload, backend.extra_body) == (8192, 600, {"temperature": 0.5})
    assert backend.args == ("--chat-template-kwargs", '{"think": false}')
    assert backend.env == {"CUDA_VISIBLE_DEVICES": "1", "HF_TOKEN": "STOKER_HF_TOKEN"}


def test_a_repository_is_left_for_stoker_to_fetch():
    (backend,) = backends_for(SWAP, "hub")
    assert (backend.model, backend.idle_unload) == ("hf:org/repo-GGUF:Q8_0", None)


def test_a_container_is_published_on_a_free_loopback_port():
    (backend,) = backends_for(SWAP, "boxed")
    assert "-p 127.0.0.1:{port}:9000 image --port 9000" in " ".join(backend.command)
    assert (backend.model, backend.api_key.get_secret_value()) == ("org/boxed", backend.command[-1])


@pytest.mark.parametrize(
    "command",
    [
        "llama-server --port ${PORT} -hf a/b --api-key hush",
        "server --port ${PORT} --api-key=hush",
        "sh -c 'MY_SECRET=hush server --port ${PORT} --api-key \"hush\" https://me:hush@example.com'",
    ],
)
def test_a_servers_own_key_becomes_stokers(command):
    old = {"models": {"m": {"cmd": command}}}
    assert "hush" not in convert(old)
    assert len(policy_of(old).config.keys) == 1


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        ("backends: {}", "neither"),
        ("[1]", "not `key: value`"),
        ("model_list: []", "lists none"),
        ("model_list: [{model_name: '*', litellm_params: {model: '*'}}]", "wildcard"),
        ("include: [gone.yaml]", "gone.yaml"),
        ("{macros: {a: '${a} ${a}'}, models: {m: {cmd: '${a}'}}}", "refer to themselves"),
        (one_model(litellm_settings={"max_budget": "lots"}), "max_budget"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_the_reason(old, reason):
    with pytest.raises(UserError, match=reason):
        convert(old)


def test_a_model_with_no_price_cannot_spend_past_a_budget():
    old = one_model()
    old["model_list"].append({"model_name": "new", "litellm_params": {"model": "openai/unheard-of"}})
    assert "new: no price is known" in warnings_in(old)
    old["litellm_settings"] = {"max_budget": 5, "budget_duration": "1d"}
    assert "(new): no price is known" in convert(old)
    with pytest.raises(Failure):
        policy_of(old).resolve("new", None)


@pytest.mark.parametrize(
    "words",
    [
        "--key hush",
        "--wandb-key=hush",
        "--huggingface-token hush",
        "-e DB_PASS=hush",
        "--header 'X-Api-Key: hush'",
        "--header 'Authorization: Basic hushhushhush=='",
        """--config '{"api_key": "hush", "size": 1}'""",
        "--from https://hush@example.com/model",
        "--from ghp_hushhushhushhushhush",
        """--run 'serve --password "two hush"'""",
    ],
)
def test_a_secret_in_an_odd_place_of_a_command_becomes_a_variable(words):
    new = convert({"models": {"m": {"cmd": f"server --port ${{PORT}} {words} --eos-token plain"}}})
    assert ("hush" in new, "${STOKER_" in new, "plain" in new) == (False, True, True)
