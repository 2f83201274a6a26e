"""A large ledger, made from copies of records that a running Stoker served."""

import random
import sqlite3
import time
from contextlib import closing
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from gateway.ledger import conversations, summaries, tables
from gateway.ledger.database import Database
from gateway.ledger.journal import Journal
from gateway.ledger.observations import REMEMBERED_IN_ALL, observed
from gateway.ledger.packing import Packer
from gateway.ledger.record import Feedback, Record
from gateway.ledger.writing import adding_up, insert_many, into
from tests.support.gateways import InThread, claude, local, paid
from tests.support.released import FORMAT_1
from tests.support.upstreams import OpenAIUpstream, Turn

STRETCH_DAYS = 16
STRETCHES = 5
KEYS = [f"key-{number}" for number in range(50)]
TASKS = [None, *(f"task-{number}" for number in range(50))]
BATCH_RECORDS = 2000


def secret_of(key):
    return f"{key}-0123456789abcdef"


def config_for(upstream):
    backends = {f"local-{number}": local(upstream, model=f"model-{number}") for number in range(4)}
    backends |= {f"paid-{number}": paid(upstream, model=f"openai/big-{number}") for number in range(4)}
    return {
        "keys": [{"name": key, "key": secret_of(key), "admin": key == "admin"} for key in ("admin", *KEYS)],
        "retention": {"max_records": 10_000_000},
        "backends": backends | {"claude": claude(upstream, price=None)},
        "routes": {
            "auto": {"backends": ["local-0", "local-1", "paid-0"]},
            "checked": {"backends": ["local-2", "paid-1", "paid-2"], "checks": [{"regex": "Hello"}]},
            "ordered": {"backends": ["local-3", "paid-3"], "strategy": "ordered"},
        },
    }


def served(folder):
    """A config, and its records of conversations on three routes, with some escalations and cache misses."""
    rng = random.Random(0)
    with OpenAIUpstream() as upstream, InThread(folder, config := config_for(upstream)) as gateway:
        for number in range(40):
            route, messages = rng.choice(list(config["routes"])), [{"role": "system", "content": "Be brief. " * 500}]
            pin = {"x-stoker-backend": rng.choice(config["routes"][route]["backends"])} if number % 3 == 0 else {}
            for turn in range(3):
                upstream.script(Turn("No." if rng.random() < 0.15 else "Hello. " * rng.randrange(1, 200)))
                messages.append({"role": "user", "content": f"Question {number}.{turn}? " * rng.randrange(1, 300)})
                gateway.chat(messages, pin, secret_of(KEYS[0]), model=route)
                messages.append({"role": "assistant", "content": "Hello."})
        return config, msgspec.json.decode(gateway.request("/stoker/requests?limit=500").body, type=list[Record])


def copies(originals, count):
    """Evenly over the last stretch of days. Keys and tasks are drawn apart from each other, by Zipf's law.

    Half of the requests continue their key's conversation, and a tenth have feedback.
    """
    rng, now, latest = random.Random(0), time.time(), {}
    keys, tasks = (
        rng.choices(names, cum_weights=list(accumulate(1 / rank for rank in range(1, len(names) + 1))), k=count)
        for names in (KEYS, TASKS)
    )
    for number, key, task in zip(range(count), keys, tasks, strict=True):
        original, at = rng.choice(originals), now - STRETCH_DAYS * 86400 * (1 - number / count)
        name = f"req_{int(at * 1000):012x}{rng.getrandbits(80):020x}"
        if key not in latest or rng.random() < 0.5:
            latest[key] = name
        record = replace(original, id=name, at=at, key=key, task=task, conversation=latest[key])
        record.answer_id = f"chatcmpl-{rng.getrandbits(128):032x}"
        record.features = replace(original.features, key=key, task=task)
        if rng.random() < 0.1:
            record.take_feedback(Feedback(rng.random() < 0.8, is_confined=True))
        yield record


async def fill(config, originals, count):
    """The journal writes the last stretch. To save time, each earlier one repeats it, and has its totals copied."""
    records, packer = list(copies(originals, count // STRETCHES)), Packer()
    shifts = [stretch * STRETCH_DAYS * 86400 for stretch in range(STRETCHES - 1, 0, -1)]
    batches = [records[start : start + BATCH_RECORDS] for start in range(0, len(records), BATCH_RECORDS)]
    with closing(Database(config)) as database:
        for shift in shifts:
            with database.transaction(exclusive=True) as connection:
                for batch in batches:
                    rows = [tables.row_of(earlier(record, shift), packer) for record in batch]
                    insert_many(connection, tables.requests, rows)
                    conversations.count(connection, rows)
        journal = Journal(database)
        for position, batch in enumerate(batches):
            is_remembered = (len(batches) - position) * BATCH_RECORDS <= REMEMBERED_IN_ALL  # retention deletes the rest
            for record in batch:
                journal.add(record, observed([record]) if is_remembered else {})
            await journal.flush()
        with database.transaction(exclusive=True) as connection:
            summaries.catch_up(connection)
            for table in (tables.totals, tables.summaries):
                connection.exec_driver_sql(repetition(table, shifts))


def earlier(record, seconds):
    def renamed(name):
        return f"req_{int(name[4:16], 16) - seconds * 1000:012x}{name[16:]}"

    names = {"id": renamed(record.id), "conversation": renamed(record.conversation)}
    return replace(record, at=record.at - seconds, answer_id=f"{record.answer_id[:-8]}{seconds:08x}", **names)


def repetition(table, shifts):
    columns = ", ".join("at - column1" if each.name == "at" else f'"{each.name}"' for each in table.c)
    source = f"(VALUES {', '.join(f'({shift})' for shift in shifts)}) CROSS JOIN {table.name}"
    return f"INSERT {into(table)} SELECT {columns} FROM {source} WHERE true {adding_up(table)}"


def fill_format_1(path, originals, count):
    """As the first release stored records, with a row of totals for each."""
    with closing(sqlite3.connect(path)) as ledger, ledger:
        ledger.executescript((FORMAT_1 / "sqlite.sql").read_text())
        sums = ledger.execute("SELECT * FROM totals").fetchone()[8:]
        for each in copies(originals, count):
            names = each.answer_id, each.conversation, each.conversation
            row = each.id, each.at, each.key, *names, each.cost_usd, each.verdict, msgspec.json.encode(each).decode()
            ledger.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            row = each.at // 300 * 300, each.key, each.route, each.backend, each.shape, each.task or "", 0, "", *sums
            ledger.execute(f"INSERT OR IGNORE INTO totals VALUES ({', '.join('?' * len(row))})", row)
