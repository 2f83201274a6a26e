"""The three kinds of panel, and the frame around them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

USD, SHARE, COUNT, SECONDS, BYTES, SPEED = "currencyUSD", "percentunit", "short", "s", "bytes", "suffix: tok/s"
_SOURCE = options.DataSourceRef(type_val="prometheus", uid="$datasource")

Panel = stat.Panel | bargauge.Panel | timeseries.Panel
_Kind = TypeVar("_Kind", stat.Panel, bargauge.Panel, timeseries.Panel)


def figure(title: str, description: str, unit: str, query: str) -> Panel:
    panel = _panel(stat.Panel(), title, description, unit, {title: query})
    return panel.height(4).graph_mode(options.BigValueGraphMode.NONE).color_mode(options.BigValueColorMode.NONE)


def bars(title: str, description: str, unit: str, legend: str, query: str) -> Panel:
    panel = _panel(bargauge.Panel(), title, description, unit, {legend: f"sort_desc({query})"})
    panel.min(0).orientation(options.VizOrientation.HORIZONTAL).display_mode(options.BarGaugeDisplayMode.BASIC)
    panel.display_name(re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend))  # or a lone bar goes unnamed
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue"))
    return panel.max(1) if unit == SHARE else panel


def chart(title: str, description: str, unit: str, queries: Mapping[str, str]) -> Panel:
    panel = _panel(timeseries.Panel(), title, description, unit, queries)
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel.legend(legend.placement(options.LegendPlacement.BOTTOM))
    return (
        panel.axis_soft_min(0)
        .fill_opacity(10)
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )


def choice(label: str, metric: str) -> dashboard.QueryVariable:
    variable = _variable(label, f'label_values({metric}{{job="$job"}}, {label})').multi(True).include_all(True)
    return variable.all_value(".*").current(model.VariableOption(text="All", value="$__all"))


def window() -> dashboard.QueryVariable:
    variable = _variable("window", 'label_values(stoker_report_requests{job="$job"}, window)').label("Totals over")
    variable.description("For figures and bars, back from the end of the time range. Charts follow the time range.")
    return variable.current(model.VariableOption(text="1d", value="1d"))


def board(
    name: str, question: str, variables: Sequence[dashboard.QueryVariable], *lines: str | Sequence[Panel]
) -> dashboard.Dashboard:
    """A line is a heading, or panels that share its width."""
    made = dashboard.Dashboard(f"Stoker: {name}").uid(f"stoker-{name.lower()}").description(question).tags(["stoker"])
    made.time("now-6h", "now").refresh("30s").tooltip(model.DashboardCursorSync.CROSSHAIR)
    made.link(
        dashboard.DashboardLink("Stoker").type(model.DashboardLinkType.DASHBOARDS).tags(["stoker"]).keep_time(True)
    )
    made.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for variable in (_variable("job", "label_values(stoker_backend_up, job)"), *variables):
        made.with_variable(variable)
    for row, line in enumerate((question, *lines), 1):
        if isinstance(line, str):
            made.with_row(dashboard.Row(line).id(row * 10))
        else:
            for column, panel in enumerate(line):
                made.with_panel(panel.id(row * 10 + column).span(24 // len(line)))
    return made


def _variable(name: str, query: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.capitalize()).datasource(_SOURCE).query(query)
    return variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)


def _panel(panel: _Kind, title: str, text: str, unit: str, queries: Mapping[str, str]) -> _Kind:
    for ref, (legend, query) in zip("ABCD", queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(ref).expr(query).legend_format(legend)
        panel.with_target(target.range() if isinstance(panel, timeseries.Panel) else target.instant())
    if not isinstance(panel, timeseries.Panel):
        panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.title(title).description(text).unit(unit).datasource(_SOURCE).no_value("none").height(8)
