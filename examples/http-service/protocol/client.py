"""Ask the service: client.py load|check PORT SEED RESULT_FILE."""

import http.client
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

mode, port, seed, result = sys.argv[1:]
generator = random.Random(int(seed))


def ask(limit):
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    connection.request("GET", f"/primes?below={limit}")
    return json.loads(connection.getresponse().read())["count"]


def load():
    limits = generator.sample(range(4000, 8000), 24)
    ask(100)  # the server's warm-up
    with ThreadPoolExecutor(4) as clients:
        began = time.perf_counter()
        counts = list(clients.map(ask, limits))
        return {"requests_per_second": len(limits) / (time.perf_counter() - began), "counts": counts}


def check():
    primes = []
    for n in range(2, 8000):
        if all(n % p for p in primes[:25]):  # the 25th prime is 97, whose square is past the range
            primes.append(n)
    for limit in [0, 1, 2, 3, 4, 7919, 7920, *generator.sample(range(8000), 5)]:
        if (got := ask(limit)) != (wanted := sum(p < limit for p in primes)):
            return {"passed": False, "reason": f"below {limit} there are {wanted} primes, and it said {got}"}
    return {"passed": True}


Path(result).write_text(json.dumps(load() if mode == "load" else check()))
