import sys
from pathlib import Path

import pytest

from gateway.config.errors import ConfigError
from gateway.config.reader import read_config

MINIMAL = "backends: {a: {engine: llama.cpp, model: org/repo}}\n"


def backend(*settings):
    return "backends:\n  a:\n    engine: llama.cpp\n    model: org/repo\n" + "".join(f"    {s}\n" for s in settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_reads_the_file_however_an_editor_saved_it(read, encoding, newline):
    config = read(backend("env: {CITY: Zürich}").replace("\n", newline).encode(encoding))
    assert config.backends["a"].env == {"CITY": "Zürich"}


def test_numbers_are_read_in_any_notation(read):
    a = read(backend("price: {input: 3e-07, output: '.5'}", "context: 032_768", "tools: yes")).backends["a"]
    assert (a.price.input, a.price.output, a.context, a.tools) == (3e-07, 0.5, 32768, True)


def test_text_stays_as_it_was_typed(read):
    a = read(backend("args: [no, on, 0123, 12:30, 1.10, 0x1F, 2026-01-02, 'null']", "env: {on: off}")).backends["a"]
    assert a.args == ("no", "on", "0123", "12:30", "1.10", "0x1F", "2026-01-02", "null")
    assert a.env == {"on": "off"}


def test_letter_case_matters_only_in_names(read):
    config = read("""
        Backends: {Big: {ENGINE: SGLang, Model: Org/Repo, Env: {Path: X}}}
        Routes: {Auto: {Backends: [Big], Rules: [{When: {Shape: [AGENT], Task: Review}, Use: [Big]}]}}
        Budget: None
    """)
    big, when = config.backends["Big"], config.routes["Auto"].rules[0].when
    assert (big.engine, big.model, big.env) == ("sglang", "Org/Repo", {"Path": "X"})
    assert (when.shape, when.task, config.budget) == (("agent",), "Review", "none")


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later(read):
    config = read("""
        x-small: &small {engine: sglang, context: 1024, max_queue: 1}
        x-large: &large {model: org/repo, context: 8192}
        backends:
          a: {max_queue: 2, <<: [*small, *large]}
    """)
    a = config.backends["a"]
    assert (a.engine, a.model, a.context, a.max_queue) == ("sglang", "org/repo", 1024, 2)


def test_empty_sections_mean_their_defaults(read):
    assert read("server:\nkeys:\nbudget:\nroutes:\n" + backend("price:", "args:", "vram: null")) == read(MINIMAL)


def test_a_key_whose_routes_are_commented_out_may_use_none(read):
    assert read(MINIMAL + "keys:\n- name: ci\n  key: k\n  routes:\n  # - auto\n").keys[0].routes == ()


def test_the_environment_fills_values_but_never_changes_structure(read):
    text = "# ${UNSET}\nserver:\n  port: ${PORT}\n  host: ${HOST:-localhost}\n" + backend("env:", "  A: ${ODD}")
    config = read(text, PORT="81\n", ODD="x\nkeys: [*a] # ${PORT}")
    assert (config.server.port, config.server.host) == (81, "localhost")
    assert config.backends["a"].env == {"A": "x\nkeys: [*a] # ${PORT}"}


def test_paths_start_at_the_config_file(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for folder in ("home", "venv", "models/tiny"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "home/t.jinja").touch()
    (tmp_path / "venv/python").symlink_to(sys.executable)
    config = read("""
        state_dir: ./state
        database: sqlite:///ledger.db
        backends:
          a: {engine: sglang, model: models/tiny, python: venv/python, chat_template: ~/t.jinja}
          b: {engine: llama.cpp, model: org/repo, binary: llama-server}
          c: {engine: llama.cpp, model: /on/that/host.gguf, url: "http://127.0.0.1:1"}
    """)
    a, b, c = config.backends.values()
    assert config.state_dir == tmp_path / "state"
    assert config.database.get_secret_value() == f"sqlite:///{tmp_path}/ledger.db"
    assert (a.model, a.python) == (f"{tmp_path}/models/tiny", f"{tmp_path}/venv/python")
    assert a.chat_template == f"{tmp_path}/home/t.jinja"
    assert (b.model, b.binary, c.model) == ("org/repo", "llama-server", "/on/that/host.gguf")


def test_every_problem_is_told_once_with_its_line(refusal):
    assert refusal("""
        server: {port: 70000}
        budget: {usd: 5}
        backends:
          a:
            engin: sglang
            model: ${MODEL}
            context: 1
            Context: 2
        routes:
          auto:
            backends: [[a]]
            rules:
              - {when: {shape: [agnt]}, use: [a]}
    """) == [
        "1: server.port: this is too large. Give 65535 or less",
        "2: budget.per: this is required. Add it",
        "5: backends.a: unknown key `engin`. Did you mean `engine`?",
        "6: backends.a.model: the environment has no value for MODEL. Set it, or write ${MODEL:-default}",
        "8: backends.a: `Context` is already set on line 7. Keep one of them",
        "11: routes.auto.backends[0]: found a list. Write a single value",
        "13: routes.auto.rules[0].when.shape[0]: `agnt` is not a choice here. Did you mean `agent`?",
    ]


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("vram: 6", "ambiguous"),
        ("idle_unload: 30", "ambiguous"),
        ("idle_unload: 0s", "too small"),
        ("url: gpu1:30000", "not an HTTP URL"),
        ("url: [http://gpu1:port]", "not an HTTP URL"),
        ("url: http://a:1, http://b:1", "several as a list"),
        ("args: --threads 4", "Write a list"),
        ("context: 32k", "not a whole number"),
        ("price: {per_hour: $1}", "no currency sign"),
        ("price: {per_hour: nan}", "backends.a.price.per_hour"),
        ("tools:", "there is no value"),
        ("api_key: $OPENAI_API_KEY", "write ${NAME}"),
        ("api_key: ${EMPTY}", "no value for EMPTY"),
        ("env: {A: ${B}}", "quote a variable"),
        ("\tcontext: 1", "not tabs"),
        ("context:\xa01", "no-break space"),
        ("```", "Markdown fence"),
        ("<<: 1", "merges only mappings"),
    ],
)
def test_a_bad_setting_is_one_problem_that_names_its_cause(refusal, setting, told):
    [problem] = refusal(backend(setting), EMPTY="")
    assert problem.startswith("5: ")
    assert told in problem


@pytest.mark.parametrize(
    "setting",
    [
        'api_key: "hunter2',
        "api_key: *hunter2",
        "api_key: !hunter2",
        "api_key: !hunter2!x y",
        "api_key: @hunter2",
        "api_key: [hunter2]",
        "api_key: a: hunter2",
        "api_kye: hunter2",
        "api_key:hunter2",
        "serves: chat\n      api_key:hunter2",
        "serves: ${SECRET}",
        "serves: ${UNSET:-hunter2}",
        "vram: hunter2",
        "binary: /missing/${SECRET}",
        "url: https://me:hunter2@example.com",
        "env: {TOKEN=hunter2}",
        "price: {key:hunter2}",
        "price: {sk-hunter2}",
    ],
)
def test_no_error_shows_a_secret(refusal, setting):
    assert "hunter2" not in "".join(refusal(backend(setting), SECRET="hunter2"))


ALIAS_BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))


@pytest.mark.parametrize(
    ("content", "told"),
    [
        pytest.param(ALIAS_BOMB, "expands to over", id="alias bomb"),
        pytest.param("backends: &b {<<: *b}", "inside its own anchor", id="cycle"),
        pytest.param("backends: " + "[" * 100_000, "nested more than", id="deep"),
        pytest.param("# x\n" * 100_000, "larger than", id="huge"),
        pytest.param("# nothing yet\n", "the file is empty", id="empty"),
        pytest.param("- a\n", "found a list", id="list"),
        pytest.param(MINIMAL + "---\n" + MINIMAL, "second `---`", id="two documents"),
        pytest.param((MINIMAL + "# é").encode("latin-1"), "2: config: the file holds bytes", id="latin-1"),
    ],
)
def test_a_file_that_is_no_config_is_refused(refusal, content, told):
    [problem] = refusal(content)
    assert told in problem


def test_a_missing_file_is_named():
    with pytest.raises(ConfigError, match=r"^absent\.yaml:1: config: cannot read the file \(No such file"):
        read_config(Path("absent.yaml"), {})
