"""Writes to every node of a cluster until the key "stop" exists, and then finds all that it wrote.

NODES lists some of their addresses, as in 127.0.0.1:7000,127.0.0.1:7001.
"""

import os
import time

from redis.backoff import ConstantBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.retry import Retry

addresses = [address.rpartition(":") for address in os.environ["NODES"].split(",")]
nodes = [ClusterNode(host, int(port)) for host, _, port in addresses]  # type: ignore[no-untyped-call]
# A command may be sent again after a failure, which does no harm to SADD.
db = RedisCluster(startup_nodes=nodes, retry=Retry(ConstantBackoff(0.1), 300))
keys = ["{w347}:redis-py", *(f"redis-py:{number}" for number in range(10))]

rounds = 0
while not db.exists("stop"):
    for key in keys:
        db.sadd(key, rounds)
    rounds += 1
    db.set("rounds:redis-py", rounds)
    time.sleep(0.02)
assert all(db.scard(key) == rounds for key in keys)
