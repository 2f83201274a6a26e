"""Writes dashboards/*.json. Run it with `make dashboards`."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.cache_board import CACHE
from deploy.grafana.cost_board import COST
from deploy.grafana.engines_board import ENGINES

FOLDER = Path(__file__).with_name("dashboards")


def files() -> dict[str, str]:
    encoder, boards = JSONEncoder(sort_keys=True, indent=2), {"cache": CACHE, "cost": COST, "engines": ENGINES}
    return {f"{name}.json": encoder.encode(board.build()) + "\n" for name, board in boards.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
