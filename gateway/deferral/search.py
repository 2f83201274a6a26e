"""Finds the tools that fit a text, with tantivy's BM25."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import cast

from tantivy import Document, Filter, Index, Occur, Query, SchemaBuilder, TextAnalyzerBuilder, Tokenizer

from gateway.deferral.sizes import MAX_FOUND, most_shown
from gateway.deferral.text import STOP_WORDS, ToolText, clauses, request_in, tool_text, words

MIN_FIT = 0.25
"""A tool that scores less than this share of the best is left for a search to find."""
NAME_WEIGHT = 2
GRAM_CHARS = 4
GRAM_WEIGHT = 0.12
"""Parts of words match what stems do not: compounds, misspellings, and the same root in another language."""
CLAUSE_WEIGHT = 0.9
CLAUSE_DAMPING = 0.2
"""So that a clause with only a weak match, such as a greeting, does not make it a strong one."""
LEADERS, LIKENESS_WEIGHT = 5, 0.15
"""A search also finds tools that are like its best few, since the one that is wanted may share no word with it."""
PURPOSE_CHARS = 200
MAX_PART_CHARS, MAX_INDEXED_CHARS = 1_500, 3_000_000
"""Of one description or schema, and of all. What a tool is for comes first, and the rest is a manual."""
_WRITER_HEAP_BYTES = 50_000_000
_IDENTIFIER = re.compile(r"\w+(?:[.-]\w+)*")


class ToolIndex:
    def __init__(self, tools: Sequence[bytes]) -> None:
        """Each tool is its JSON as the client sent it, in any dialect's form."""
        self._limit = most_shown(len(tools))
        self._purposes: list[str] = []
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._folder = TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.ascii_fold()).build()
        self._stemmer = TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.stemmer("english")).build()
        builder = SchemaBuilder().add_unsigned_field("position", fast=True)
        for field in ("stems", "grams"):
            builder.add_text_field(field, tokenizer_name="whitespace", index_option="freq")
        self._schema = builder.build()
        index = Index(self._schema)
        index.config_reader("manual")
        part_chars = min(MAX_PART_CHARS, MAX_INDEXED_CHARS // max(2 * len(tools), 1))
        with index.writer(_WRITER_HEAP_BYTES, num_threads=1) as writer:
            for position, tool in enumerate(tools):
                text = tool_text(tool, part_chars)
                writer.add_document(self._document(position, text))
                self._purposes.append(f"{text.name} {text.description}"[:PURPOSE_CHARS])
                for name in {text.name, text.name.rpartition("__")[2]}:
                    if len(words(name)) > 1:  # one that is a plain word, such as `read`, may not be meant as a name
                        self._by_name[name.casefold()].append(position)
        index.reload()
        self._searcher = index.searcher()

    def relevant(self, text: str) -> list[int]:
        """The positions of the few tools to show for a user's message, best first."""
        request = request_in(text)
        fits = {at: fit for at, fit in self._fits(request, self._limit).items() if fit >= MIN_FIT}
        return self._ranked(request, fits)[: self._limit]

    def search(self, query: str, shown: Collection[int]) -> list[int]:
        """What the search tool answers: the next best that are not shown."""
        request, limit = request_in(query), MAX_FOUND + len(shown)
        fits = self._fits(request, limit)
        for leader in self._ranked(request, fits)[:LEADERS]:
            alike = self._scores(self._purposes[leader], limit)
            alike.pop(leader, None)
            best = max(alike.values(), default=0.0)
            for at, score in alike.items():
                fits[at] = fits.get(at, 0.0) + LIKENESS_WEIGHT * score / best
        return [at for at in self._ranked(request, fits) if at not in shown][:MAX_FOUND]

    def _ranked(self, request: str, fits: dict[int, float]) -> list[int]:
        """Tools that are named outright come first."""
        named = [at for name in _IDENTIFIER.findall(request.casefold()) for at in self._by_name.get(name, ())]
        return list(dict.fromkeys(named + sorted(fits, key=lambda at: (-fits[at], at))))

    def _fits(self, request: str, limit: int) -> dict[int, float]:
        """From 0 to 1. Each clause has its own best, so that a long intent does not crowd out a short one."""
        whole = self._scores(request, limit)
        best = max(whole.values(), default=0.0)
        fits = {position: score / best for position, score in whole.items()}
        for clause in clauses(request) if whole else ():
            scores = self._scores(clause, limit)
            scale = max(scores.values(), default=0.0) * (1 - CLAUSE_DAMPING) + best * CLAUSE_DAMPING
            for position, score in scores.items():
                fits[position] = max(fits.get(position, 0.0), CLAUSE_WEIGHT * score / scale)
        return fits

    def _scores(self, text: str, limit: int) -> dict[int, float]:
        found = self._words(text)
        terms = [self._term("stems", stem, 1.0) for stem in dict.fromkeys(self._stems(found))]
        terms += [self._term("grams", gram, GRAM_WEIGHT) for gram in dict.fromkeys(_grams(found))]
        hits = self._searcher.search(Query.boolean_query([(Occur.Should, term) for term in terms]), limit).hits
        positions = self._searcher.fast_field_values("position", [address for _, address in hits])
        return {cast(int, position): score for position, (score, _) in zip(positions, hits, strict=True)}

    def _document(self, position: int, text: ToolText) -> Document:
        purpose = self._words(text.name) * NAME_WEIGHT + self._words(text.description)
        stems = self._stems(purpose + self._words(text.parameters))
        document = Document(stems=" ".join(stems), grams=" ".join(_grams(purpose)))
        document.add_unsigned("position", position)
        return document

    def _term(self, field: str, term: str, weight: float) -> Query:
        return Query.boost_query(Query.term_query(self._schema, field, term, "freq"), weight)

    def _words(self, text: str) -> list[str]:
        return self._folder.analyze(" ".join(word for word in words(text) if word not in STOP_WORDS))

    def _stems(self, found: list[str]) -> list[str]:
        return self._stemmer.analyze(" ".join(found))


def _grams(found: list[str]) -> list[str]:
    marked = (f"_{word}_" for word in found)
    return [word[at : at + GRAM_CHARS] for word in marked for at in range(len(word) - GRAM_CHARS + 1)]
