"""How the routes with `min_acceptance` stand, for a command that has the ledger but no running router."""

from __future__ import annotations

from collections.abc import Mapping

from sqlalchemy import Connection

from gateway.ledger import observations
from routing.config import RouteConfig
from routing.target import Standing, Targets


def stored_standings(connection: Connection, routes: Mapping[str, RouteConfig], since: float) -> list[Standing]:
    """It learns from the log as a starting Stoker does."""
    if all(route.min_acceptance is None for route in routes.values()):
        return []
    targets = Targets()
    for entry in observations.since(connection, 0):
        targets.learn(entry.observation, entry.good, entry.count, entry.at)
    return list(targets.standings(routes, since))
