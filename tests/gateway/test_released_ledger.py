import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import fields

from gateway.ledger import record
from routing.decision import Candidate, Decision, Exclusion
from routing.inputs import RequestFeatures
from routing.price import Usage
from routing.speed import Drafts
from tests.support.released import FORMAT_1, answers_then, assert_opens_whole, assert_takes_feedback, config_of_format_1


@pytest.fixture
def reopened(tmp_path, start, engine, openai_api, monkeypatch):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state" / "ledger.sqlite")) as database:
        database.executescript((FORMAT_1 / "sqlite.sql").read_text())
    then = answers_then("sqlite", monkeypatch)
    return start(**config_of_format_1(engine, openai_api)), then


def test_a_format_1_ledger_gives_the_same_report_records_budgets_acceptance_and_replay(reopened, capsys):
    assert_opens_whole(*reopened, capsys)


def test_a_format_1_ledger_still_takes_feedback(reopened):
    assert_takes_feedback(*reopened)


@pytest.mark.parametrize(
    ("stored", "source"),
    [
        (record.UsageRecord, Usage),
        (record.DraftsRecord, Drafts),
        (record.FeaturesRecord, RequestFeatures),
        (record.CandidateRecord, Candidate),
        (record.ExclusionRecord, Exclusion),
        (record.DecisionRecord, Decision),
    ],
)
def test_a_rename_in_routing_cannot_silently_leave_a_stored_field_at_its_default(stored, source):
    assert {field.name for field in fields(stored)} <= {field.name for field in fields(source)}
