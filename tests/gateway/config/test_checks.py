import pytest

BACKENDS = """\
backends:
  laptop: {engine: llama.cpp, model: org/repo}
  paid: {engine: cloud, model: acme/large, price: {input: 1, output: 2}}
"""


def route(settings):
    return f"routes: {{auto: {{{settings}}}}}"


def rule(settings, backends="laptop"):
    return route(f"backends: [{backends}], rules: [{{{settings}}}]")


@pytest.mark.parametrize(
    ("line", "told"),
    [
        (route("backends: [labtop]"), "routes.auto.backends[0]: `labtop` is not a backend. Did you mean `laptop`?"),
        (route("backends: [laptop, laptop]"), "backends[1]: `laptop` is listed twice"),
        (route("backends: [laptop], aliases: [paid]"), "already names a route or a backend"),
        ("routes: {a: {backends: [paid], aliases: [x]}, b: {backends: [paid], aliases: [x]}}", "an alias of `a`"),
        (route("backends: [laptop], checks: [{regex: a, share: 0.5}]"), "`share` does not apply to `regex`"),
        (route("backends: [laptop], checks: [{http: 'http://127.0.0.1:1', share: 1}]"), "does not apply to `http`"),
        ("routes: {laptop: {backends: [laptop]}}", "both a route and a backend"),
        ("  auto: {engine: sglang, model: org/repo}", "backends.auto: `auto` is both a route and a backend"),
        (rule("use: [other]"), "rules[0].use[0]: `other` is not a backend"),
        (rule("use: [paid]"), "`paid` is not in this route"),
        (rule("when: {key: ci}, use: [laptop]"), "when.key: this is not the `name` of a key"),
        (rule("local_only: true", backends="paid"), "no local backend"),
        (rule("local_only: true, use: [paid]", backends="laptop, paid"), "no local backend"),
        (rule("when: {min_prompt_tokens: 9, max_prompt_tokens: 1}, use: [laptop]"), "nothing matches"),
        ("keys: [{name: a, key: k, routes: [atuo]}]", "keys[0].routes[0]: `atuo` is not a route"),
        ("keys: [{name: a, key: k}, {name: a, key: l}]", "keys[1].name: keys[0] has the same name"),
        ("keys: [{name: a, key: k}, {name: b, key: k}]", "keys[1].key: keys[0] has the same secret"),
        ("keys: [{name: a, key: ''}]", "the key is empty"),
        ("keys: [{name: a, key: 'k '}]", "bearer token"),
        ('keys: [{name: "a\\nb", key: k}]', "not safe in a label"),
        ('  "a\\r\\nb": {engine: sglang, model: org/repo}', "backends.a\\r\\nb: this name is not safe"),
        ("server: {host: 0.0.0.0}", "server.host: other machines"),
        ("server: {host: ''}", "server.host: other machines"),
        ("database: mysql://db/stoker", "postgresql:// or sqlite://"),
        ("  b: {engine: llama.cpp, model: tiny.gguf}", "backends.b.model: `tiny.gguf` does not exist"),
        ("  b: {engine: sglang, model: org/repo, python: venv/bin/python}", "`venv/bin/python` does not exist"),
        ("  b: {engine: sglang, url: 'http://127.0.0.1:1', vram: 0}", "b.vram: this applies only to an engine that"),
        ("  b: {engine: cloud, model: a/b, price: {input: 1, output: 1}, args: [x]}", "b.args: this applies only"),
        ("  b: {engine: cloud, model: a/b, price: {input: 1, output: 1}, local: true}", "leave this machine"),
        ("  b: {engine: cloud, model: a/b, price: {input: 1, output: 1}, api_key: clé}", "sent in a header"),
        ("  b: {engine: cloud, model: a/b, price: {input: 1}}", "b.price: `input` has no `output`"),
        ("  b: {engine: sglang, model: a/b, price: {output: 1}}", "with no `input`"),
        ("  b: {engine: sglang, model: a/b, price: {input: 1, output: 1, per_hour: 1}}", "Keep one kind"),
        ("  b: {engine: cloud, model: acme/unheard-of}", "no price is known"),
        ("  b: {engine: openai-compatible, url: 'http://127.0.0.1:1'}", "may be a proxy"),
    ],
)
def test_settings_that_disagree_are_refused_at_their_line(refusal, line, told):
    [problem] = refusal(BACKENDS + line)
    assert problem.startswith("4: ")
    assert told in problem


@pytest.mark.parametrize(
    "lines",
    [
        "server: {host: '::1'}",
        "keys: [{name: Zoë 李, key: k}]",
        "server: {host: 0.0.0.0}\nkeys: [{name: a, key: k, routes: [auto, paid]}]",
        "keys: [{name: ci, key: k}]\n" + rule("when: {key: [ci]}, local_only: true", backends="laptop, paid"),
        "database: postgresql://db/stoker",
    ],
)
def test_settings_that_agree_are_accepted(read, lines):
    assert list(read(BACKENDS + lines).backends) == ["laptop", "paid"]
