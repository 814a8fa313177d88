"""Bearer tokens for HTTP. Only their hashes are stored."""

import hashlib
import re
import secrets
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass

from herma import HermaError
from herma.resources.caller import GUEST_SCOPES, OWNER, TOKEN_SCOPES
from herma.resources.database import Database


@dataclass(frozen=True)
class Token:
    name: str
    scopes: frozenset[str]
    space: str
    created: float


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_hash: dict[str, Token] = {}

    async def load(self) -> None:
        """The daemon is the only writer, so requests are checked against a copy in memory."""
        self._by_hash = {
            row["hash"]: Token(row["name"], frozenset(row["scopes"].split()), row["space"], row["created"])
            for row in await self._database.rows("SELECT * FROM tokens ORDER BY created")
        }

    def all(self) -> list[Token]:
        return list(self._by_hash.values())

    def verify(self, secret: str) -> Token | None:
        return self._by_hash.get(_hash(secret))

    async def create(self, name: str, scopes: Sequence[str], *, guest: bool, same_holder: bool) -> str:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise HermaError("A token's name is up to 64 letters, digits, dots, dashes and underscores.")
        if unknown := [scope for scope in scopes if scope not in TOKEN_SCOPES]:
            raise HermaError(f"There is no scope {unknown[0]!r}. Choose from {', '.join(TOKEN_SCOPES)}.")
        granted = set(TOKEN_SCOPES if "all" in scopes else scopes or ["read"])
        if guest and not granted <= GUEST_SCOPES:
            raise HermaError(f"A guest may have only the scopes {', '.join(sorted(GUEST_SCOPES))}.")
        secret = f"herma_{secrets.token_hex(24)}"
        space = f"guest:{name}" if guest else OWNER
        row = (name, _hash(secret), " ".join(sorted(granted)), space, time.time())
        sees_it_anyway = "read" in granted and not guest

        def job(db: sqlite3.Connection) -> None:
            if not db.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?)", row).rowcount:
                raise HermaError(f"A token {name!r} exists. Pick another name, or run `herma token revoke {name}`.")
            if not (same_holder or sees_it_anyway) and _has_left_something(db, name, space):
                raise HermaError(
                    f"A revoked token {name!r} has left conversations or memory, which this one would get."
                    " Pick another name, or add --same-holder if it is for whoever held that one."
                )

        await self._database.write(job)
        await self.load()
        return secret

    async def revoke(self, name: str) -> None:
        if not await self._database.execute("DELETE FROM tokens WHERE name = ?", name):
            raise HermaError(f"There is no token {name!r}. `herma token list` shows them.")
        await self.load()
        # Or the next token of that name, which may be a guest's, would be told of this one's commands.
        await self._database.execute("DELETE FROM notices WHERE caller = ?", f"token:{name}")


def _has_left_something(db: sqlite3.Connection, name: str, space: str) -> bool:
    """Facts have rows in `conversations` too."""
    theirs = "WHERE space = ?1 AND caller = ?2"
    left = f"SELECT 1 FROM conversations {theirs} UNION ALL SELECT 1 FROM tasks {theirs}"
    return bool(db.execute(f"{left} LIMIT 1", (space, f"token:{name}")).fetchall())


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()  # a random secret needs no slow hash
