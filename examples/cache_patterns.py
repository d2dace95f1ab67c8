"""What to build on get_or_load: warming up, a local cache, a backup copy, and invalidations that are retried."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import redis

from connection import db
from get_or_load import call, get_or_load

rows = {f"product:{number}": f"name {number}" for number in range(50)}
queries: list[str] = []
is_database_up = True


def query(key: str) -> str | None:
    queries.append(key)
    time.sleep(0.01)
    if not is_database_up:
        raise ConnectionError
    return rows.get(key)


def product(key: str) -> str | None:
    return get_or_load(key, partial(query, key))


def warm_up(keys: list[str]) -> None:
    with ThreadPoolExecutor(max_workers=8) as pool:  # This many queries at a time.
        list(pool.map(product, keys))


@lru_cache(maxsize=10_000)
def remembered(key: str, _second: int) -> str | None:
    return product(key)


def local_product(key: str) -> str | None:
    return remembered(key, int(time.monotonic()))


def resilient_product(key: str) -> str | None:
    day = 24 * 3600
    return get_or_load(key, partial(query, key), ttl=day, refresh=day - 60)


def invalidate(key: str, outbox: redis.Redis) -> None:
    try:
        call("CACHE.INVALIDATE", key, "HOLDOFF", 500)
    except redis.RedisError:
        outbox.xadd("invalidations", {"key": key})


def retry_invalidations(outbox: redis.Redis) -> None:
    entries: Any = outbox.xrange("invalidations", count=100)
    for entry_id, fields in entries:
        call("CACHE.INVALIDATE", fields["key"], "HOLDOFF", 500)
        outbox.xdel("invalidations", entry_id)


def count_queries(action: Callable[[], object]) -> int:
    queries.clear()
    action()
    return len(queries)


# Four instances warm up at once, and each row is still read once.
with ThreadPoolExecutor(4) as instances:
    assert count_queries(lambda: list(instances.map(warm_up, [[*rows, "product:none"]] * 4))) == len(rows) + 1

# A hot key reaches the server about once a second.
assert {local_product("product:1") for _ in range(1000)} == {"name 1"}
assert remembered.cache_info().hits > 950

# The key is due for a refresh while the database is down. One request tries, and all get the old value.
is_database_up = False
assert count_queries(lambda: [resilient_product("product:2") for _ in range(20)]) == 1
assert resilient_product("product:2") == "name 2"
db.delete("product:2")
with suppress(ConnectionError):
    resilient_product("product:2")
is_database_up = True
assert resilient_product("product:2") == "name 2"
assert db.ttl("product:2") > 23 * 3600

# An invalidation fails, and lands later.
rows["product:3"] = "renamed"
call("ACL", "SETUSER", "default", "-cache.invalidate")
invalidate("product:3", db)
assert product("product:3") == "name 3"
call("ACL", "SETUSER", "default", "+@all")
retry_invalidations(db)
assert (product("product:3"), db.xlen("invalidations")) == ("renamed", 0)
