"""The schema, the example and the docs agree with the reader."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from backends.cloud import apis
from backends.engines import ENGINES
from gateway.config.errors import ConfigError
from gateway.config.schema import json_schema
from gateway.config.starter import STARTER_MODEL, starter_config

ROOT = Path(__file__).parents[3]
EXAMPLE = (ROOT / "config.example.yaml").read_text()


def dummy_environment(text):
    return {name: f"dummy-{name}" for name in re.findall(r"\$\{(\w+)\}", text)}


def configs_in_the_docs():
    """A block is a whole config if it has a top-level `backends:`. Other blocks are fragments, or not Stoker's."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        blocks = re.findall(r"^```ya?ml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        for number, block in enumerate(blocks, start=1):
            if re.search("^backends:", block, re.MULTILINE):
                yield pytest.param(block, id=f"{page.name}-{number}")


def test_the_schema_file_is_current():
    assert json.loads((ROOT / "config.schema.json").read_text()) == json_schema(), "run `make schema`"


@pytest.mark.parametrize("text", [pytest.param(EXAMPLE, id="example"), *configs_in_the_docs()])
def test_a_published_config_satisfies_the_schema_and_the_reader(read, text):
    jsonschema.validate(yaml.safe_load(text), json_schema())
    try:
        read(text, **dummy_environment(text))
    except ConfigError as error:  # The files that an example names are on its reader's machine.
        assert [str(problem) for problem in error.problems if "does not exist" not in problem.text] == []


@pytest.mark.parametrize("text", (ROOT / "tests/released/format-1/configs.yaml").read_text().split("---\n"))
def test_a_config_from_a_released_manual_is_still_read(read, text):
    test_a_published_config_satisfies_the_schema_and_the_reader(read, text)


def test_the_backends_page_has_an_entry_for_each_engine_and_names_each_provider():
    page = (ROOT / "docs/backends.md").read_text()
    blocks = re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    entries = [entry for block in blocks for entry in yaml.safe_load(block)["backends"].values()]
    assert {entry["engine"] for entry in entries} == {*ENGINES, "cloud"}
    shown = {entry["model"].partition("/")[0] for entry in entries if entry["engine"] == "cloud"}
    assert {name for name in apis._APIS if f"`{name}`" not in page} <= shown


def test_the_example_needs_only_an_api_key(read):
    assert list(read(EXAMPLE, ANTHROPIC_API_KEY="k").backends) == ["laptop", "agents", "haiku", "sonnet"]


@pytest.mark.parametrize(
    ("settings", "is_valid"),
    [({"context": "${N}", "args": ["-t", 4]}, True), ({"contxt": 1}, False), ({"idle_unload": 30}, False)],
)
def test_the_schema_judges_a_file_as_it_is_typed(settings, is_valid):
    config = {"x-anchors": [], "backends": {"a": {"engine": "sglang", "model": "a/b", **settings}}}
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(config) == is_valid


def test_the_reference_names_every_setting():
    schema, reference = json_schema(), (ROOT / "docs/config.md").read_text()
    names = {name for section in [schema, *schema["$defs"].values()] for name in section.get("properties", ())}
    assert {name for name in names if not re.search(rf"[`.]{name}`", reference)} == set()


@pytest.mark.parametrize(("asked", "served"), [(None, STARTER_MODEL), ("tiny.gguf", "tiny.gguf")])
def test_the_starter_config_launches_one_model(asked, served):
    [(name, backend)] = starter_config(asked).backends.items()
    assert (name, backend.engine, backend.model, backend.is_launched) == ("local", "llama.cpp", served, True)
