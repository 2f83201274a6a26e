"""Seeded damage that keeps enough of a document's structure to get deep into its parser."""

import json
import os
from random import Random

EFFORT = int(os.environ.get("FUZZ_EFFORT", "1"))
"""Multiplies every fuzz test's rounds: `FUZZ_EFFORT=100 pytest tests/gateway/test_fuzz*.py`."""

ODD = (
    *(None, True, False, 0, -1, 1, 2**31, 2**63, 10**30, -(10**30), 0.5, 1e308, [], {}, [[]], [{}], [None], {"": {}}),
    *("", " ", "\n", "\0", "\ud800", "é😀", "{", "{}", "[]", "null", "a" * 300, "data:", "data:;base64,", "${", "%s"),
)
_NOISE = (b"\xff", b"\0", b"\n", b"\n\n", b"\r", b'"', b"\\", b"[" * 3000, b"1e999", b"9" * 5000, b"\xff" * 8, b":")


def rounds(count):
    """A random source for each round. A failure's `rng` can be made again from its number."""
    return map(Random, range(count * EFFORT))


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def mutated(rng, document, donor=None):
    """With a few values dropped, made odd, repeated, or swapped for those found elsewhere in it or in `donor`."""
    root = [json.loads(json.dumps(document))]
    donors = list(_places(donor or document))
    for _ in range(rng.choice([1, 1, 2, 4])):
        parent, key = rng.choice(list(_places(root)))
        alike = [each for each in donors if each[1] == key]
        source, name = rng.choice(alike if alike and rng.random() < 0.6 else donors)
        other, action = json.loads(json.dumps(rng.choice([source[name], rng.choice(ODD)]))), rng.random()
        if action < 0.2 and parent is not root:
            del parent[key]
        elif action < 0.35 and isinstance(parent, dict):
            parent[str(name)] = other
        elif action < 0.35 and parent is not root:
            parent.insert(key, other)
        else:
            parent[key] = other
    return root[0]


def damaged(rng, data):
    for _ in range(rng.choice([1, 1, 3])):
        at, elsewhere = (rng.randrange(len(data) + 1) for _ in range(2))
        noise = rng.choice([b"", rng.randbytes(1), rng.choice(_NOISE), data[elsewhere : elsewhere + 20]])
        data = data[:at] + noise + data[at + rng.choice([0, 1, len(noise), len(noise), 20]) :]
    return data


def encoded(rng, document, donor=None):
    """Mostly valid JSON of the wrong shape, and sometimes not JSON."""
    if rng.random() < 0.15:
        return damaged(rng, json.dumps(document).encode())
    return json.dumps(mutated(rng, document, donor)).encode()
