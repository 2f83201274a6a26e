"""Finds the tools that fit a text, with tantivy's BM25."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import tantivy
from tantivy import Query

from gateway.deferral.text import request_in, tool_text, words

MIN_SHOWN, MAX_SHOWN = 5, 16
TOOLS_PER_SHOWN = 12
MAX_FOUND = 10
NAME_WEIGHT = 2
GRAM_CHARS = 4
GRAM_WEIGHT = 0.25
CLAUSE_WEIGHT = 0.8
MIN_SCORE = 0.1
_WRITER_HEAP_BYTES = 128_000_000  # enough for the most tools to make one segment, where ids are positions
_IDENTIFIER = re.compile(r"\w+(?:[.-]\w+)*")


class ToolIndex:
    def __init__(self, tools: Sequence[bytes]) -> None:
        """Each tool is its JSON as the client sent it, in any dialect's form."""
        texts = [tool_text(tool) for tool in tools]
        self._names = [text.name for text in texts]
        self._limit = min(MAX_SHOWN, max(MIN_SHOWN, len(tools) // TOOLS_PER_SHOWN))
        self._plain = _analyzer().build()
        self._stemmer = _analyzer().filter(tantivy.Filter.stemmer("english")).build()
        builder = tantivy.SchemaBuilder()
        for field in ("stems", "grams"):
            builder.add_text_field(field, tokenizer_name="whitespace", index_option="freq")
        self._schema = builder.build()
        index = tantivy.Index(self._schema)
        with index.writer(_WRITER_HEAP_BYTES, num_threads=1) as writer:
            for text in texts:
                purpose = f"{text.name} " * NAME_WEIGHT + text.description
                stems, grams = self._stems(f"{purpose} {text.parameters}"), self._grams(purpose)
                writer.add_document(tantivy.Document(stems=" ".join(stems), grams=" ".join(grams)))
        index.reload()
        self._searcher = index.searcher()

    def relevant(self, text: str) -> list[int]:
        """The positions of the few tools to show for a user's message, best first."""
        return self._best(request_in(text), (), self._limit)

    def search(self, query: str, shown: Collection[int]) -> list[int]:
        """What the search tool answers: the next best that are not shown."""
        return self._best(request_in(query), shown, MAX_FOUND)

    def _best(self, request: str, shown: Collection[int], limit: int) -> list[int]:
        scores = self._scores(request, limit + len(shown))
        ranked = sorted(scores, key=lambda position: (-scores[position], position))
        return [position for position in ranked if position not in shown][:limit]

    def _scores(self, text: str, limit: int) -> dict[int, float]:
        terms = [self._term("stems", stem, 1.0) for stem in dict.fromkeys(self._stems(text))]
        terms += [self._term("grams", gram, GRAM_WEIGHT) for gram in dict.fromkeys(self._grams(text))]
        query = Query.boolean_query([(tantivy.Occur.Should, term) for term in terms])
        return {address.doc: score for score, address in self._searcher.search(query, limit).hits}

    def _term(self, field: str, term: str, weight: float) -> Query:
        return Query.boost_query(Query.term_query(self._schema, field, term, "freq"), weight)

    def _stems(self, text: str) -> list[str]:
        return self._stemmer.analyze(" ".join(words(text)))

    def _grams(self, text: str) -> list[str]:
        marked = (f"_{word}_" for word in self._plain.analyze(" ".join(words(text))))
        return [word[at : at + GRAM_CHARS] for word in marked for at in range(len(word) - GRAM_CHARS + 1)]


def _analyzer() -> tantivy.TextAnalyzerBuilder:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace())
    return builder.filter(tantivy.Filter.stopword("english")).filter(tantivy.Filter.ascii_fold())
