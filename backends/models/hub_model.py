"""A model on the hub: fetched once, then found through a receipt, with no network and no heavy import."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from backends.models import imports
from backends.models.choice import choose_model, choose_mtp_draft, choose_projector, is_draft
from backends.models.errors import ModelError
from backends.models.header import Header, joined
from backends.models.store import announce, exclusive, models_folder, replacing

if TYPE_CHECKING:
    from backends.models.hub import Repository

_SHARDS_AT_A_TIME = 4
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "chat_template.json")


@dataclass(frozen=True, slots=True)
class Fetched:
    shards: tuple[Path, ...]
    projector: Path | None = None
    mtp_draft: Path | None = None

    @property
    def gguf(self) -> Path:
        return self.shards[0]


@dataclass(frozen=True, slots=True)
class HubModel:
    repository: str
    quant: str | None

    def at_hand(self) -> Fetched | None:
        try:
            shards, *companions = json.loads(self._receipt.read_bytes())
        except FileNotFoundError:
            return None
        if not all(Path(file).is_file() for file in [*shards, *companions] if file):
            return None
        if len(companions) < 2 and is_draft(Path(shards[0]).name):  # it was chosen without telling drafts from models
            return None
        return Fetched(tuple(map(Path, shards)), *(file and Path(file) for file in companions))

    def fetch(self) -> Fetched:
        if fetched := self.at_hand():
            return fetched
        with exclusive(self._receipt):
            fetched = self.at_hand() or self._download()
            with replacing(self._receipt) as draft:
                draft.write_text(json.dumps([fetched.shards, fetched.projector, fetched.mtp_draft], default=str))
        return fetched

    def header(self) -> Header:
        """Of the file that `fetch` would give, without downloading any weights."""
        from backends.models.hub import look_up

        repository = look_up(self.repository)
        if shards := choose_model(self.repository, repository.files, self.quant):
            with ThreadPoolExecutor(_SHARDS_AT_A_TIME) as pool:
                return joined(list(pool.map(repository.header, shards)))
        from backends.models.importer import header_of_import

        quant = self._import_quant(repository)
        return header_of_import(repository.download("config.json").parent, self.repository, quant)

    @property
    def _receipt(self) -> Path:
        return models_folder() / "fetched" / self.repository / f"{quote(self.quant or 'default', safe='')}.json"

    def _download(self) -> Fetched:
        from backends.models.hub import look_up

        repository = look_up(self.repository)
        if shards := choose_model(self.repository, repository.files, self.quant):
            projector = choose_projector(repository.files)
            return Fetched(
                tuple(repository.download(shard).absolute() for shard in shards),
                repository.download(projector).absolute() if projector else None,
                _download_draft(repository, shards[0]),
            )
        return Fetched((self._import(repository),))

    def _import(self, repository: "Repository") -> Path:
        from backends.models import safetensors
        from backends.models.architectures import read_config
        from backends.models.vocabulary import read_vocabulary

        quant = self._import_quant(repository)
        # The small files first: they decide whether the weights are worth downloading.
        folder = repository.download("config.json").parent
        config = read_config(folder, self.repository)
        for file in repository.files:
            if file in (*_TOKENIZER_FILES, safetensors.INDEX) or file.startswith("additional_chat_templates/"):
                repository.download(file)
        read_vocabulary(folder, self.repository, config.vocab_size)
        for file in safetensors.weight_files(folder):
            repository.download(file)
        return imports.imported(folder, self.repository.partition("/")[2], quant)

    def _import_quant(self, repository: "Repository") -> str:
        from backends.models import safetensors

        listed = [file for file in (safetensors.INDEX, safetensors.SINGLE_FILE) if file in repository.files]
        if not listed or "config.json" not in repository.files:
            raise ModelError(f"{self.repository} has no GGUF file, nor config.json with {safetensors.SINGLE_FILE}.")
        quant = self.quant or imports.DEFAULT_QUANT
        if quant not in imports.QUANTS:
            raise ModelError(
                f"{self.repository} has only safetensors, which Stoker imports as {', '.join(imports.QUANTS)}. "
                f"For {quant}, name a GGUF repository of this model."
            )
        return quant


def _download_draft(repository: "Repository", model: str) -> Path | None:
    draft = choose_mtp_draft(repository.files, model)
    try:
        return repository.download(draft).absolute() if draft else None
    except ModelError as error:
        announce(f"{repository.name} will run without its MTP draft. {error}")
        return None
