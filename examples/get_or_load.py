"""Reading through the cache, with redis-py."""

import time
from collections.abc import Callable
from typing import Any

from connection import db

call: Callable[..., Any] = db.execute_command


def get_or_load(key: str, load: Callable[[], str | None], ttl: int = 300, refresh: float = 0) -> str | None:
    """`load` gives None if the database has no such row. Times are in seconds."""
    while True:
        state, value, token = call("CACHE.GET", key, "WAIT", 1000, "REFRESH", int(refresh * 1000))
        if state != "busy":
            break
        time.sleep(0.01)  # A pooled connection that owes another fill does not wait.
    cached: str | None = value
    if token is None:
        return cached
    try:
        fresh = load()
        what = ("ABSENT", "EX", min(ttl, 30)) if fresh is None else ("VALUE", fresh, "EX", ttl)
        call("CACHE.FILL", key, token, *what, "JITTER", 0 if refresh else 10)
    except Exception:
        if state == "refresh":
            return cached  # The lease lapses by itself, which spaces the attempts out.
        call("CACHE.RELEASE", key, token)
        raise
    return fresh
