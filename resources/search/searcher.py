"""One search, from the query to the best entries. It all runs on one thread, which owns the copies in memory.

Words and vectors each name some seeds. Those and the messages near them are the candidates, since an answer often
follows the message that matches the question. The signals then rank the candidates.
"""

import sqlite3
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np

from herma.resources.encoder import Meaning
from herma.resources.heap import trim_heap
from herma.resources.search import english, signals, vectors
from herma.resources.search.catalog import DAY, ROLES, Array, Catalog, best
from herma.resources.search.dates import Period
from herma.resources.search.query import Query, Scope, understand
from herma.resources.search.relevance import Found
from herma.resources.search.signals import Neighbourhood, Signals
from herma.resources.search.weights import WEIGHTS, weigh
from herma.resources.search.words import Matches, Postings

LARGE_LOAD = 50_000
SEEDS = 40
LEADING_SEEDS = 12
FOLLOWED_STEPS = 8
FINALISTS = 48
CLOSE_SCORE = 3.0
LEAST_SIMILARITY = 1.5

StartEncoding = Callable[[str], Callable[[], Meaning | None]]


class Candidates(NamedTuple):
    ids: Array
    signals: Signals
    word_share: Array
    similarity: Array


class Searcher:
    """What lasts from one search to the next."""

    def __init__(self, weights: Mapping[str, float] = WEIGHTS) -> None:
        self.weights = weights
        self.catalog = Catalog()
        self.postings = Postings()
        self.signs = vectors.Signs()
        self._editions = (0, 0)
        self._lacking: tuple[object, Array] = (None, np.zeros(0, int))
        self._visible: tuple[object, Array, int] = (None, np.zeros(0, bool), 0)

    def refresh(self, db: sqlite3.Connection) -> None:
        words_from, edition = db.execute("SELECT words_from, edition FROM search_state").fetchone()
        if (words_from, edition) != self._editions:
            self.postings = Postings()
        if edition != self._editions[1]:
            self.signs = vectors.Signs()
        self._editions = words_from, edition
        known = self.catalog.entries.length
        self.catalog.refresh(db)
        self.signs.refresh(db, self.catalog.entries.length)
        if self.catalog.entries.length > known + LARGE_LOAD:
            trim_heap()

    def without_vectors(self) -> Array:
        if self._lacking[0] != (key := (self.catalog.version, self.signs.last_row, self._editions)):
            self._lacking = key, np.flatnonzero(self.catalog.entries.is_live & ~self.signs.has_vector)
        return self._lacking[1]

    def newest_without_vectors(self, db: sqlite3.Connection, count: int) -> list[sqlite3.Row]:
        lacking = self.without_vectors()
        return read_rows(db, sorted(lacking[best(self.catalog.entries.day[lacking] + lacking * 1e-10, count)].tolist()))

    def visible_in(self, space: str) -> tuple[Array, int]:
        entries, threads = self.catalog.entries, self.catalog.threads
        if self._visible[0] != (key := (space, self.catalog.version)):
            visible = entries.is_live & (threads.space == self.catalog.names.get(space))[entries.thread]
            self._visible = key, visible, int(np.count_nonzero(visible))
        return self._visible[1:]

    def search(
        self, db: sqlite3.Connection, text: str, scope: Scope, limit: int, now: datetime, encode: StartEncoding
    ) -> tuple[Query, list[Found]]:
        query = understand(text, self.catalog.authors, now)
        wait_for_vector = encode(query.meaning) if query.terms else lambda: None
        search = Search(self, db, query, scope)  # its part by words runs while the encoder works
        return query, search.best(wait_for_vector(), limit)


class Search:
    def __init__(self, searcher: Searcher, db: sqlite3.Connection, query: Query, scope: Scope) -> None:
        self._searcher, self._catalog, self._db, self._query, self._scope = searcher, searcher.catalog, db, query, scope
        self.of_text = signals.text_reader(self._catalog, query)
        visible, self._rivals = searcher.visible_in(scope.space)
        postings = [searcher.postings.of(db, term, len(visible)) for term in query.terms]
        if self._rivals < len(visible) - 1:
            postings = [ids[visible[ids]] for ids in postings]
        self._matches = Matches.of(postings, self._rivals, len(visible))
        self._wanted = self._filtered(visible.copy())
        # A named time gets seeds of its own, or better matches from other times would crowd them out.
        self._pools = [self._wanted, self._wanted & self._within(query.period)] if query.period else [self._wanted]
        self._seeds = [self._word_seeds(pool) for pool in self._pools]
        self._seeds += [np.flatnonzero(pool)[::-1][:LEADING_SEEDS] for pool in self._pools[1:]]

    def best(self, vector: Meaning | None, limit: int) -> list[Found]:
        if not (found := self.candidates(vector)):
            return []
        scores = weigh(found.signals, self._searcher.weights)
        ids = found.ids[finalists := best(scores, max(FINALISTS, limit))]
        rows = read_rows(self._db, ids.tolist())
        scores = scores[finalists] + weigh(self.of_text([row["text"] for row in rows]), self._searcher.weights)
        if english.ASKS_LATEST.search(self._query.text):
            scores += _newest_of_the_best(scores, self._catalog.entries.day[ids])
        share, similarity = found.word_share[finalists], found.similarity[finalists]
        return [Found(rows[at], share[at], similarity[at], self._rivals) for at in np.lexsort((-ids, -scores))[:limit]]

    def candidates(self, vector: Meaning | None) -> Candidates | None:
        catalog, matches, query = self._catalog, self._matches, self._query
        ids = self._with_followers(self._seeds + ([] if vector is None else self._vector_seeds(vector)))
        if not len(ids := ids[self._wanted[ids]]):
            return None
        near = Neighbourhood.of(catalog, ids)
        similarity = vectors.similarities(self._db, near.ids, vector)
        found = signals.of_words(catalog, near, matches, query) | signals.of_setting(catalog, ids, query, self._scope)
        found |= signals.of_meaning(catalog, near, similarity, matches)
        return Candidates(ids, found, found["words_leading_up"] * matches.known_share, similarity[near.places[0]])

    def _filtered(self, wanted: Array) -> Array:
        entries, threads, scope = self._catalog.entries, self._catalog.threads, self._scope
        for column, name in ((threads.project, scope.project), (threads.source, scope.source)):
            if name:
                wanted &= (column == self._catalog.names.get(name))[entries.thread]
        if scope.roles:
            wanted &= np.isin(entries.role, [ROLES.index(role) for role in scope.roles])
        if np.isfinite(scope.after):
            wanted &= entries.day >= scope.after / DAY
        if np.isfinite(scope.before):
            wanted &= entries.day < scope.before / DAY
        wanted[[entry for entry in scope.without if entry < len(wanted)]] = False
        return wanted

    def _within(self, period: Period) -> Array:
        day, inside = self._catalog.entries.day, np.zeros(len(self._wanted), bool)
        for start, end in period.spans:
            inside |= (day >= start.timestamp() / DAY) & (day < end.timestamp() / DAY + period.grace_days)
        return inside

    def _word_seeds(self, pool: Array) -> Array:
        """Best first. What is known without reading an entry already counts here."""
        coverage = self._matches.coverage
        ids = np.flatnonzero((coverage > 0) & pool)
        if not len(ids := ids[best(coverage[ids] + ids * np.float32(1e-4 / len(pool)), 40 * SEEDS)]):
            return ids
        scores = signals.word_score(coverage[ids], self._catalog.entries.size[ids])
        setting = signals.of_setting(self._catalog, ids, self._query, self._scope)
        scores = 8 * scores / scores.max() + weigh(setting, self._searcher.weights)
        return np.asarray(ids[np.argsort(-scores)[:SEEDS]])

    def _vector_seeds(self, vector: Meaning) -> list[Array]:
        agreement, seeds = self._searcher.signs.agreement(vector), []
        for pool in self._pools:
            ids = np.sort(vectors.nearest(agreement * pool, 2 * SEEDS))
            similarity = vectors.similarities(self._db, ids, vector)
            order = np.argsort(-similarity)[:SEEDS]
            seeds.append(ids[order[similarity[order] >= LEAST_SIMILARITY]])
        return seeds

    def _with_followers(self, seeds: list[Array]) -> Array:
        entries = self._catalog.entries
        every, leading = np.concatenate(seeds), np.concatenate([ids[:LEADING_SEEDS] for ids in seeds])
        parts = [every, entries.after[every], entries.before[leading], entries.before[entries.before[leading]]]
        parts.append(self._catalog.threads.last_reply[entries.thread[leading]])
        parts += [leading := entries.after[leading] for _ in range(FOLLOWED_STEPS)]
        return np.unique(np.concatenate(parts), return_counts=True)[0].astype("i4")  # which sorts, and is quicker


def _newest_of_the_best(scores: Array, days: Array) -> Array:
    """Among answers that fit about as well, the newest is the one that holds now."""
    is_close = scores > scores.max() - CLOSE_SCORE
    age = (days[is_close].max() - days) / max(np.ptp(days[is_close]), 1)
    return np.asarray(is_close * CLOSE_SCORE * (1 - age))


def read_rows(db: sqlite3.Connection, ids: list[int]) -> list[sqlite3.Row]:
    return db.execute(
        "SELECT e.id, e.conversation, e.role, e.author, e.time, e.ref, e.action, e.text, c.name, c.source, c.project,"
        " json_extract(e.extra, '$.relays') AS relays"
        " FROM json_each(?) j JOIN entries e ON e.id = j.value JOIN conversations c ON c.id = e.conversation"
        " ORDER BY j.key",
        (str(ids),),
    ).fetchall()
