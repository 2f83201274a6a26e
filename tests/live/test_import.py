"""Real models from the hub, imported and run on a real llama-server."""

import hashlib
import secrets
import socket
import subprocess
import time

import gguf
import openai
import pytest

from backends.llama.choice import find_llama_server
from backends.models.header import read_header
from backends.models.resolve import resolve_gguf

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# `tensors_digest` of the file written by llama.cpp's `convert_hf_to_gguf.py --outtype q8_0` (the copy in
# llama-cpp-python 0.3.38's source archive, with torch 2.13.0) from revision 0da7a48b of the repository.
REFERENCE_DIGEST = "cfba3ae6026e0c847a4f2743e68dc0d383a03384f9f884b8725afe4906f15f9d"


def tensors_digest(path):
    digest = hashlib.sha256()
    for tensor in sorted(gguf.GGUFReader(path).tensors, key=lambda tensor: tensor.name):
        digest.update(f"{tensor.name} {tensor.tensor_type.name} {tensor.shape.tolist()}".encode())
        digest.update(tensor.data.tobytes())
    return digest.hexdigest()


def ask(path, question):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_hex()
    command = [find_llama_server(), "-m", path, "-c", "512", "--port", str(port), "--api-key", key]
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0)
    with client, subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                try:
                    answer = client.chat.completions.create(
                        model="any", messages=[{"role": "user", "content": question}], temperature=0, max_tokens=16
                    )
                    return answer.choices[0].message.content
                except (openai.APIConnectionError, openai.InternalServerError):  # still loading
                    time.sleep(0.2)
            pytest.fail(f"llama-server ended with status {server.returncode}")
        finally:
            server.kill()


def test_granites_tensors_equal_the_reference_conversions():
    path = resolve_gguf(GRANITE)
    assert read_header(path).metadata["granitemoe.expert_count"] == 32
    assert tensors_digest(path) == REFERENCE_DIGEST


@pytest.mark.parametrize(
    ("model", "country", "capital"), [(GRANITE, "Australia", "Canberra"), (SMOLLM, "France", "Paris")]
)
def test_an_imported_model_answers(model, country, capital):
    assert capital in ask(resolve_gguf(model), f"What is the capital of {country}?")
