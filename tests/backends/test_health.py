from backends.health import Health


def test_only_repeated_failures_cool_a_replica_down_and_for_longer_each_time():
    health, now, waits = Health(), 0.0, []
    for _ in range(9):
        health.failed(now, None)
        waits.append(health.unavailable_seconds(now))
        now += waits[-1]
    assert waits == [0, 0, 2, 4, 8, 16, 32, 60, 60]


def test_requests_that_fail_together_count_as_one_outage():
    health = Health()
    for _ in range(50):
        health.failed(0, None)
    assert health.unavailable_seconds(0) == 2


def test_a_success_wipes_the_record():
    health = Health()
    for _ in range(3):
        health.failed(0, None)
    health.succeeded()
    health.failed(0, None)
    assert health.unavailable_seconds(0) == 0


def test_retry_after_is_honoured_at_once_but_not_without_limit():
    health = Health()
    health.failed(0, 7)
    assert (health.unavailable_seconds(2), health.is_rate_limited(2), health.is_rate_limited(7)) == (5, True, False)
    health.failed(0, 1e9)
    assert health.unavailable_seconds(0) == 300


def test_one_keys_failures_cool_a_replica_for_that_key_alone():
    health = Health()
    for _ in range(50):
        health.failed(0, None, "a")
    assert (health.unavailable_seconds(0, "a"), health.unavailable_seconds(0, "b")) == (2, 0)


def test_an_outage_cools_a_replica_for_every_key():
    health = Health()
    for _ in range(3):
        health.failed(0, None, "a", is_outage=True)
    assert health.unavailable_seconds(0, "b") == 2


def test_three_keys_that_fail_cool_a_replica_for_all_but_one_cannot_prolong_that():
    health = Health()
    for key in "abc":
        health.failed(0, None, key)
    assert health.unavailable_seconds(0, "d") == 2
    for _ in range(3):
        health.failed(2, None, "a")
    assert health.unavailable_seconds(2, "d") == 0
