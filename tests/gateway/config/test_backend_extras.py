import pytest

from gateway.commands import check


def backend(setting, model="openrouter/a/b"):
    return (
        f"backends:\n  a:\n    engine: cloud\n    model: {model}\n    price: {{input: 1, output: 1}}\n    {setting}\n"
    )


def test_extra_body_keeps_the_types_of_json(read):
    text = "extra_body: {p: {zdr: True, order: [a, 1, '1']}, t: 3e-07, off: no, code: 0123, k: null, v: '${V}', e: {}}"
    assert read(backend(text), V="7").backends["a"].extra_body == {
        "p": {"zdr": True, "order": ["a", 1, "1"]},
        "t": 3e-07,
        "off": "no",
        "code": "0123",
        "k": None,
        "v": "7",
        "e": {},
    }


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("options: {mock_response: hunter2}", "not an option"),
        ("options: {api_base: 'http://hunter2'}", "Use the backend's `url`"),
        ("options: {api_verson: hunter2}", "Did you mean `api_version`?"),
        ("options: {azure_ad_token: $TOKEN}", "write ${NAME}"),
        ('headers: {x-key: "hunter2\\nx: y"}', "printable ASCII"),
        ("headers: {x key: hunter2}", "name is not valid"),
        ("headers: {Content-Length: 1}", "sets `Content-Length` itself"),
        ("headers: {a: hunter2, A: hunter2}", "letter case"),
        ("extra_body: {n: 4}", "request's own `n`"),
        ("extra_body: {max_tokens: -1}", "not a number of tokens"),
        ("extra_body: {generationConfig: {maxOutputTokens: 9}}", "could not lower"),
        ("url: a.example/v1", "no scheme"),
        ("url: localhost:11434", "no scheme"),
        ("url: https://a.example/my model", "a space"),
        ("url: https://<resource>.example", "placeholder"),
        ("url: https://a.example/v1?key=hunter2", "no query but `api-version`"),
    ],
)
def test_a_bad_setting_is_named_without_its_value(refusal, setting, told):
    [problem] = refusal(backend(setting, "azure/m"))
    assert told in problem
    assert "hunter2" not in problem


def test_options_that_would_do_nothing_are_refused(refusal):
    assert "`extra_body`" in refusal(backend("options: {api_version: 1}"))[0]
    assert "cloud provider's" in refusal("backends: {a: {engine: vllm, url: 'http://h', options: {a: 1}}}")[0]


def test_check_names_a_missing_key_and_shows_no_header(read, tmp_path, capsys, monkeypatch):
    for name in ("DEEPSEEK_API_KEY", "DEEPSEEK_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    config = read(backend("headers: {x-team: hunter2}", "deepseek/m"))
    check.run(tmp_path / "stoker.yaml")
    printed = capsys.readouterr().out
    assert "backend a: it has no key: give the backend an `api_key`, or set DEEPSEEK_API_KEY." in printed
    assert "hunter2" not in printed + repr(config)
