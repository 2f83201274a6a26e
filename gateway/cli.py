"""The `stoker` command."""

from __future__ import annotations

import atexit
import gc
import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from gateway.errors import UserError

app = typer.Typer(
    help="One endpoint for local and cloud models, routed by the cost of an accepted answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # those show local variables, which may hold keys
)
engine_app = typer.Typer(help="Install and inspect the llama.cpp that Stoker runs.", no_args_is_help=True)
app.add_typer(engine_app, name="engine")

ConfigOption = Annotated[Path | None, typer.Option("--config", "-c", help="The policy file. Default: stoker.yaml.")]
PortOption = Annotated[int | None, typer.Option(min=0, max=65535, help="In place of the config's port.")]
DaysOption = Annotated[float | None, typer.Option(min=0, max=36500, help="Only the last so many days.")]
BandwidthOption = Annotated[str | None, typer.Option(metavar="RATE", help="Its peak, such as 200GB/s.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"stoker {version('stoker-gateway')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    source: Annotated[Path | None, typer.Option("--from", help="Convert this LiteLLM or llama-swap config.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write it without asking.")] = False,
) -> None:
    """Write stoker.yaml for the models and keys on this machine. It contacts nothing, and overwrites nothing."""
    from gateway.commands.init import convert, run

    if source:
        convert(source, yes)
    else:
        run(yes)


@app.command()
def serve(
    config: ConfigOption = None,
    model: Annotated[str | None, typer.Option(help="Serve only: a path, hf:ORG/REPO[:QUANT], ollama:NAME.")] = None,
    port: PortOption = None,
) -> None:
    """Run the gateway."""
    from gateway.commands.serve import run

    run(config, model, port)


@app.command()
def launch(
    client: Literal["claude", "codex", "opencode"],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the client.")] = None,
    config: ConfigOption = None,
    route: Annotated[str | None, typer.Option(help="Send all of its requests to this route or backend.")] = None,
) -> None:
    """Run a coding agent through Stoker, and say what that cost. Its own settings are left as they are."""
    from gateway.commands.launch.command import run

    raise typer.Exit(run(client, arguments or [], config, route))


@app.command()
def check(config: ConfigOption = None) -> None:
    """Validate the config, and show what it sets up."""
    from gateway.commands.check import run

    run(config)


@app.command()
def explain(
    request: Annotated[typer.FileBinaryRead, typer.Argument(help="A chat request as JSON, or - for standard input.")],
    config: ConfigOption = None,
    port: PortOption = None,
    task: Annotated[str | None, typer.Option(help="As the x-stoker-task header.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show where a request would go, and why. Nothing is sent to a model."""
    from gateway.commands.explain import run

    run(request.read(), config, port, task, as_json)


@app.command()
def report(config: ConfigOption = None, days: DaysOption = None, as_json: JsonOption = False) -> None:
    """Show spend, cost per accepted result, cache hits, and the most expensive misses with their fixes."""
    from gateway.commands.report import run

    run(config, days, as_json)


@app.command()
def feedback(
    verdict: Literal["accept", "reject"],
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A request or conversation. Default: the latest.")
    ] = None,
    conversation: Annotated[bool, typer.Option("--conversation", help="Judge a whole conversation.")] = False,
    config: ConfigOption = None,
    port: PortOption = None,
) -> None:
    """Judge an answer, so that routing learns from it: for a test script or an agent's hook."""
    from gateway.commands.feedback import run

    run(verdict == "accept", name, conversation, config, port)


@app.command("eval")
def evaluate(
    file: Annotated[Path, typer.Argument(help="JSON Lines: chat bodies, each with the answer that is `expected`.")],
    config: ConfigOption = None,
    route: Annotated[str | None, typer.Option(help="Default: the one that the lines name, or else auto.")] = None,
    task: Annotated[str | None, typer.Option(help="As the x-stoker-task header.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Try labelled examples on each backend of a route, recommend one, and teach the router."""
    from gateway.commands.eval.command import run

    raise typer.Exit(0 if run(file, config, route, task, as_json) else 1)


@app.command()
def batch(
    file: Annotated[Path, typer.Argument(help="OpenAI's batch lines, each with a custom_id and a body.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="For the results. If it has some already, the run resumes.")],
    config: ConfigOption = None,
    task: Annotated[str | None, typer.Option(help="As the x-stoker-task header.")] = None,
    training: Annotated[Path | None, typer.Option(help="Also write accepted answers as fine-tuning data.")] = None,
) -> None:
    """Run a file of requests through a route. Exits 0 only if every line has its answer."""
    from gateway.commands.batch.command import Job, run
    from gateway.commands.settings import config_path

    raise typer.Exit(run(Job(file, out, config_path(config), task, training)))


@app.command()
def replay(config: ConfigOption = None, days: DaysOption = None, as_json: JsonOption = False) -> None:
    """Estimate what this config would have done to the traffic in its ledger."""
    from gateway.commands.replay import run

    run(config, days, as_json)


@app.command()
def plan(
    model: Annotated[str, typer.Argument(help="A path, hf:ORG/REPO[:QUANT] or ollama:NAME. No weights are fetched.")],
    context: Annotated[int | None, typer.Option(min=1, max=2**30, help="In tokens. Default: as for serve.")] = None,
    vram: Annotated[
        list[str] | None, typer.Option(metavar="SIZE", help="Describe a GPU by the memory to use. Repeat for more.")
    ] = None,
    ram: Annotated[str | None, typer.Option(metavar="SIZE", help="Describe a machine by its free RAM.")] = None,
    unified: Annotated[bool, typer.Option("--unified", help="Describe a GPU that shares the RAM.")] = False,
    gpu_bandwidth: BandwidthOption = None,
    ram_bandwidth: BandwidthOption = None,
    disk_bandwidth: BandwidthOption = None,
    args: Annotated[str, typer.Option(help="Your own llama-server arguments, such as '-ctk q8_0'.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Show where a model's weights would go and how fast it would be. Exits 1 if it does not fit."""
    from gateway.commands.plan import Description, run

    description = Description(vram or [], ram, unified, gpu_bandwidth, ram_bandwidth, disk_bandwidth)
    raise typer.Exit(0 if run(model, context, description, args, as_json) else 1)


@app.command()
def tune(
    backend: Annotated[str | None, typer.Argument(help="Default: each chat model on a launched llama.cpp.")] = None,
    config: ConfigOption = None,
    model: Annotated[str | None, typer.Option(help="Tune this one model, as for `serve --model`.")] = None,
    minutes: Annotated[float, typer.Option(min=0.01, max=1440, help="The most to spend on each backend.")] = 10,
) -> None:
    """Search launch settings by timing them, and keep the best for `serve`."""
    from gateway.commands.tune import run

    run(backend, config, model, minutes)


@engine_app.command()
def install() -> None:
    """Get the fastest llama.cpp for this machine now, and wait for it."""
    from gateway.commands import engine

    engine.install()


@engine_app.command()
def show(config: ConfigOption = None) -> None:
    """Show which llama.cpp is in use, and why there is no faster one."""
    from gateway.commands import engine

    engine.show(config)


def main() -> None:
    # Most of a short command's time goes to imports, and these take a fifth off it.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads a file of every package
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    try:
        app()
    except UserError as error:
        typer.echo(error, err=True)
        raise SystemExit(1) from None
