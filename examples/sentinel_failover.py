"""Counts on whichever node the sentinels name as the primary, until that is another node than at first.

SENTINELS lists their addresses, as in 127.0.0.1:26379,127.0.0.1:26380. They call the primary m.
"""

import os
import time
from contextlib import suppress

import redis

addresses = [address.rpartition(":") for address in os.environ["SENTINELS"].split(",")]
db = redis.Sentinel([(host, int(port)) for host, _, port in addresses]).master_for("m")

first = current = db.info("server")["run_id"]
while current == first:
    # A command fails while there is no primary. The next one asks the sentinels again.
    with suppress(redis.ConnectionError):
        db.incr("redis-py")
        current = db.info("server")["run_id"]
    time.sleep(0.01)
assert db.set("redis-py:followed", 1)
