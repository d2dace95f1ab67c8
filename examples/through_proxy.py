"""A client that knows nothing of clusters. It runs alike on one server and through `ochre proxy`.

Keys that one script or transaction combines share a {tag}.
"""

import redis

from connection import URL

for protocol in (2, 3):
    db = redis.Redis.from_url(URL, decode_responses=True, protocol=protocol, client_name="shop")

    stock = {f"stock:{number}": str(number) for number in range(100)}
    db.mset(stock)
    assert db.mget(list(stock)) == list(stock.values())
    assert set(db.scan_iter("stock:*")) == set(stock)

    db.mset({"{ann}:credit": 10, "{ann}:spent": 0})
    with db.pipeline() as transaction:
        transaction.watch("{ann}:credit")  # type: ignore[no-untyped-call]
        transaction.multi()
        transaction.decrby("{ann}:credit", 3)
        transaction.incrby("{ann}:spent", 3)
        assert transaction.execute() == [7, 3]

    total = db.register_script("return redis.call('GET', KEYS[1]) + redis.call('GET', KEYS[2])")
    assert total(keys=["{ann}:credit", "{ann}:spent"]) == 10

    assert db.delete(*stock) == len(stock)
    db.close()
