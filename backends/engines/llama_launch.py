"""How `llama-server` is started: the fastest way first, and plainer ways for when that fails."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from backends.config import BackendConfig
from backends.engines import llama_speculation
from backends.engines.engine import Launch, Sizing
from backends.engines.environment import engine_environment
from backends.engines.gguf_model import GgufModel, fetch_model
from backends.engines.llama_sizing import LlamaSizing
from backends.engines.llama_state import savable
from backends.llama.binary import supported_flags
from backends.llama.builds import Build, installed_builds
from backends.llama.choice import find_builds
from backends.llama.settings import may_compile, releases_url
from backends.models.errors import ModelError
from backends.models.resolve import header_for, local_gguf
from backends.tuning.settings import Settings, is_left_to_us
from backends.tuning.store import TunedSettings

INSTALLER = "backends.llama.install"
_WHERE_SUPPORTED = (
    "--jinja",
    "--kv-unified",  # the slots share the context, so one request can use all of it
    "--no-context-shift",  # never drop part of a prompt to make room
    "--no-webui",
)
# Only at this level does it list its buffers. Builds from before the level was added, which are known by the lack of
# this flag, list them anyway, and would log prompts at level 4.
_TRACE, _HAS_TRACE = ("--log-verbosity", "4"), "--no-log-prefix"


@dataclass(frozen=True, slots=True)
class Launcher:
    """One backend's model on one build."""

    config: BackendConfig
    model: GgufModel
    build: Build
    flags: Collection[str]

    @classmethod
    def of(cls, config: BackendConfig, model: GgufModel, build: Build) -> Launcher:
        return cls(config, model, build, supported_flags(build.binary))

    @property
    def tuned(self) -> TunedSettings:
        return TunedSettings(self.model.path, self.build.binary, engine_environment(self.config))

    @property
    def defaults(self) -> Settings:
        return {"speculation": llama_speculation.draft_arguments(self.model, self.flags)}

    def launch(self, settings: Settings) -> Launch:
        config, model, binary, flags = self.config, self.model, self.build.binary, self.flags
        ours = {name: arguments for name, arguments in settings.items() if is_left_to_us(name, config)}
        drafts = ours.pop("speculation", ())
        tuned = [word for arguments in ours.values() for word in arguments]
        arguments = [*self._model_arguments(), *drafts, *tuned]
        spoils_logprobs = bool(drafts) and not llama_speculation.keeps_logprobs(flags)
        return Launch(
            [str(binary), *arguments],
            "LLAMA_API_KEY",
            LlamaSizing(config, model.header, binary, flags, arguments),
            serves=model.serves,
            context=model.context,
            savable=savable(config, model, binary, flags, tuned),
            description=f"llama.cpp, {self.build}" + (", as tuned" * bool(tuned)) + (", with drafts" * bool(drafts)),
            is_spoiled_by_drafts=lambda body: spoils_logprobs and llama_speculation.asks_for_logprobs(body),
        )

    def _model_arguments(self) -> list[str]:
        config, model = self.config, self.model
        arguments = ["--model", str(model.path), "--alias", model.name, "--ctx-size", str(model.context)]
        arguments += [flag for flag in _WHERE_SUPPORTED if flag in self.flags]
        if config.chat_template:
            arguments += ["--chat-template-file", str(Path(config.chat_template).expanduser())]
        if model.serves != "chat":
            arguments += _pooling(model)
        elif model.projector:
            arguments += ["--mmproj", str(model.projector)]
        return [*arguments, *_TRACE] if _HAS_TRACE in self.flags else arguments


def prepare(config: BackendConfig) -> Launch:
    known_builds = set(installed_builds())
    builds = find_builds(config.binary, engine_environment(config))
    known_builds.update(builds)
    best = Launcher.of(config, fetch_model(config), builds[0])
    tuned = best.tuned
    tuned_at = tuned.saved_at()

    def is_superseded() -> bool:
        has_new_build = not best.build.is_own and not set(installed_builds()) <= known_builds
        return has_new_build or tuned.saved_at() != tuned_at

    installer = INSTALLER if best.build.is_stopgap and (releases_url() or may_compile()) else None
    launches = _launches(best, builds[1:])

    def next_launch() -> Launch | None:
        launch = next(launches, None)
        return launch and replace(launch, fallback=next_launch, installer=installer, is_superseded=is_superseded)

    first = next_launch()
    assert first
    return first


def foresee(config: BackendConfig) -> Sizing | None:
    assert config.model
    try:
        if local_gguf(config.model):
            return None
        header = header_for(config.model)
    except ModelError:  # fetching it may still work, or will say what is wrong
        return None
    return LlamaSizing(config, header, find_builds(config.binary, engine_environment(config))[0].binary)


def _launches(best: Launcher, older_builds: Sequence[Build]) -> Iterator[Launch]:
    """An older build may know a flag in the user's `args`, or read a model, that the newest does not."""
    yield from _launches_on(best)
    for build in older_builds:
        yield from _launches_on(Launcher.of(best.config, best.model, build))


def _launches_on(launcher: Launcher) -> Iterator[Launch]:
    """As tuned, then by default, then without an MTP draft, which the build may not have for this architecture."""
    model = launcher.model
    tuned = launcher.tuned.load() if model.serves == "chat" else {}
    ngrams: Settings = {"speculation": llama_speculation.draft_arguments(model, launcher.flags, with_mtp=False)}
    commands = []
    for settings in ({**launcher.defaults, **tuned}, launcher.defaults, ngrams):
        launch = launcher.launch(settings)
        if launch.command not in commands:
            commands.append(launch.command)
            yield launch


def _pooling(model: GgufModel) -> list[str]:
    # An input longer than a batch fails.
    batch = ["--batch-size", str(model.context), "--ubatch-size", str(model.context)]
    if model.serves == "rerank":
        return ["--reranking", *batch]
    has_own_pooling = model.header.serves == "embedding"
    return ["--embeddings", *batch, *([] if has_own_pooling else ["--pooling", "mean"])]
