"""Running a route's checks on one answer. A check that fails or hangs gives no verdict, and loses no answer."""

from __future__ import annotations

import asyncio
import logging
import traceback
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from backends.interface import BackendError
from gateway.checks.base import Check, CheckContext, CheckResult, undecided
from gateway.checks.workers import WorkerDied
from gateway.failures import Failure
from gateway.ledger.record import AttemptRecord, Judgement

log = logging.getLogger(__name__)


class Review:
    """The checks run in the order that the user listed them, those that wait on others last, until one rejects."""

    def __init__(
        self, checks: Sequence[Check], check_set_id: str, context: CheckContext, model_calls: list[AttemptRecord]
    ) -> None:
        """`model_calls` is where `context.ask_model` books its attempts."""
        self._checks = sorted(checks, key=attrgetter("waits_on_others"))
        self._results: list[CheckResult] = []
        self._check_set_id = check_set_id
        self._context = context
        self._model_calls = model_calls

    @property
    def is_finished(self) -> bool:
        is_rejected = bool(self._results) and self._results[-1].outcome == "rejected"
        return is_rejected or len(self._results) == len(self._checks)

    async def run(self, *, may_wait: bool) -> None:
        """Without `may_wait`, it stops before the checks that wait on others, and a later call runs those."""
        for check in () if self.is_finished else self._checks[len(self._results) :]:
            if check.waits_on_others and not may_wait:
                return
            self._results.append(result := await self._result_of(check))
            if result.outcome == "rejected":
                return
            if result.outcome == "undecided" and result.why:
                request_id = self._context.request_id
                log.warning("Request %s got no verdict from its %s check: %s", request_id, check.name, result.why)

    def judgement(self) -> Judgement:
        """By the results so far."""
        judgement = Judgement(check_set_id=self._check_set_id, model_calls=list(self._model_calls))
        is_in_doubt = any(check.role != "spot_check" for check in self._checks[len(self._results) :])
        for check, result in zip(self._checks, self._results, strict=False):
            if result.outcome in ("skipped", "undecided"):
                is_in_doubt |= result.outcome == "undecided" and check.role != "spot_check"
            elif check.role == "spot_check":
                judgement.spot_check_passed = result.outcome == "passed"
            elif result.outcome == "passed":
                judgement.checks_passed += 1
                judgement.is_verdict |= check.role == "verdict"
            else:
                judgement.passed, judgement.rejected_by, judgement.why = False, check.name, result.why
                judgement.is_verdict |= check.role == "verdict"
                return judgement
        if judgement.checks_passed and not is_in_doubt:
            judgement.passed = True
        return judgement

    async def _result_of(self, check: Check) -> CheckResult:
        try:
            if not check.waits_on_others:
                return await check.run(self._context)
            async with asyncio.timeout(check.settings.timeout):
                return await check.run(self._context)
        except TimeoutError:
            return undecided("it took too long")
        except WorkerDied:
            return undecided("its worker process failed")
        except BackendError as error:
            return undecided(str(error))
        except Failure as failure:  # its message may quote the prompt
            return undecided(failure.kind.replace("_", " ") if check.waits_on_others else None)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return undecided("its reply cannot be read" if check.waits_on_others else None)
        except Exception as error:  # noqa: BLE001 - a fault in a check must not cost the client its answer
            place = traceback.extract_tb(error.__traceback__)[-1]  # and not the message, which may quote the answer
            return undecided(f"it raised {type(error).__name__} at {place.filename}:{place.lineno}")
