"""The soak, cut down to about a minute."""

from benchmarks.soak import run


async def test_nothing_hangs_lies_is_lost_or_grows_while_everything_around_stoker_fails(tmp_path):
    findings = await run(tmp_path, requests=15_000, streams=200, seed="0")
    assert [text for holds, text in findings if not holds] == []
