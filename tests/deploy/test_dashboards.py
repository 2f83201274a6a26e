import itertools
import json

import pytest

from deploy.grafana.generate import FOLDER, files


def test_the_committed_dashboards_are_what_make_dashboards_writes():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == files()


@pytest.mark.parametrize("name", files())
def test_panels_are_described_have_units_and_do_not_overlap(name):
    panels = json.loads((FOLDER / name).read_text())["panels"]
    for panel in panels:
        assert panel["type"] == "row" or (panel["description"] and panel["fieldConfig"]["defaults"]["unit"])
    cells = [
        cell
        for at in (panel["gridPos"] for panel in panels)
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert (len(set(cells)), len({panel["id"] for panel in panels})) == (len(cells), len(panels))
