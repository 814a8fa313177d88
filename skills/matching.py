"""Which skills fit a request, by the words and the meaning of their names and descriptions."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from herma.resources.encoder import Meaning
from herma.resources.search.catalog import Array, best
from herma.resources.search.english import SMALL_TALK, STOP_WORDS
from herma.resources.search.terms import indexed_text, query_terms
from herma.skills.shelf import Skill

FORMULA = re.compile(  # most descriptions have one, such as "Use this skill whenever the user wants to"
    r"\b(?:use[ds]?|using|this skill|ask(?:s|ed)?"
    r"|(?:when(?:ever)?|if)(?: (?:the |a )?users?(?: (?:want|need|mention|say|request)s?)?)?)\b",
    re.I,
)
UNSEEN_SKILLS = 50  # among five skills, a word that one of them holds is still rare
USUAL_TERMS = 10
WORD_WEIGHT = 0.05  # a rare word, against the cosine of the meanings
LEAST_SCORE = 0.2
CLEAR_SCORE = 0.105  # for each unit of what the best of so many skills reaches by chance, and one more
CLEAR_WORDS = 1.2  # with no vector, it takes more than one rare word


class Match(NamedTuple):
    skill: Skill
    score: float
    is_clear: bool
    """Whether it fits well enough to be offered unasked."""


class Index:
    def __init__(self, catalog: Mapping[str, Skill], vectors: Mapping[str, bytes] | None) -> None:
        self.catalog, self.vectors = catalog, vectors
        self._skills = [skill for skill in catalog.values() if skill.status != "broken"]
        self.lacking = []
        """The texts that have no vector yet."""
        holders, known = defaultdict(list), {}
        for number, skill in enumerate(self._skills):
            for term in set(indexed_text(f"{skill.name} {FORMULA.sub('', skill.description)}").split()):
                holders[term].append(number)
            text = f"{skill.name.replace('-', ' ')}: {skill.description}"
            if vectors and text in vectors:
                known[number] = np.frombuffer(vectors[text], "f2")
            else:
                self.lacking.append(text)
        self._holders = {term: np.array(numbers) for term, numbers in holders.items()}
        self._with_vectors, self._matrix = np.array(list(known), int), np.array(list(known.values()), "f4")

    def matches(self, text: str, meaning: Meaning | None, limit: int) -> list[Match]:
        terms = [term for term in query_terms(text) if term not in STOP_WORDS]
        words = self._words(terms)
        scores, is_clear = (LEAST_SCORE + 2 * WORD_WEIGHT * words) * (words > 0), words >= CLEAR_WORDS
        if meaning and len(at := self._with_vectors):
            scores[at] = np.einsum("ij,j->i", self._matrix, meaning.gist) + WORD_WEIGHT * words[at]
            is_clear[at] = scores[at] >= CLEAR_SCORE * (1 + math.sqrt(2 * math.log(len(self._skills) + 1)))
        is_clear &= not set(terms) <= SMALL_TALK
        ranked = sorted(best(scores, limit), key=lambda at: -scores[at])
        found = [at for at in ranked if scores[at] >= LEAST_SCORE or words[at]]
        return [Match(self._skills[at], float(scores[at]), bool(is_clear[at])) for at in found]

    def _words(self, terms: list[str]) -> Array:
        """For each skill, the rarity of the request's words that it holds. A long request hits some by chance."""
        words, total = np.zeros(len(self._skills)), len(self._skills) + UNSEEN_SKILLS
        for holders in (self._holders[term] for term in terms if term in self._holders):
            words[holders] += 1 - math.log(len(holders) + 1, total)
        return words / math.sqrt(max(len(terms) / USUAL_TERMS, 1))
