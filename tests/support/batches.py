"""A batch file, and `stoker batch` run on it as a process."""

import json
import subprocess

from tests.support.gateways import STOKER
from tests.support.upstream_base import Turn


def line(number, **fields):
    return {"custom_id": f"q{number}", "body": {"messages": [{"role": "user", "content": str(number)}], **fields}}


def asked(request):
    return int(request.json["messages"][-1]["content"])


def echo(request, **turn):
    return Turn(f"Answer {asked(request)}", **turn)


def read(path):
    return [json.loads(each) for each in path.read_text().splitlines()]


class Batch:
    def __init__(self, gateway, lines):
        self.gateway, self.out, self.training = gateway, gateway.folder / "out.jsonl", gateway.folder / "train.jsonl"
        self.file = gateway.folder / "in.jsonl"
        self.file.write_text("".join(json.dumps(each) + "\n" for each in lines))

    def begin(self, *arguments, **options):
        command = [STOKER, "batch", self.file, "--out", self.out, "--config", self.gateway.path, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)

    def run(self, *arguments, **options):
        process = self.begin(*arguments, **options)
        said = "".join(process.communicate(timeout=90))
        return process.returncode, said

    @property
    def answers(self):
        return [each["response"]["body"]["choices"][0]["message"]["content"] for each in read(self.out)]


def echoes(count):
    return [f"Answer {number}" for number in range(count)]
