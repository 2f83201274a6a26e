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
