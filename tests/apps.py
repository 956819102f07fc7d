"""The dashboard without a browser."""

import json
import re
from html import unescape

from streamlit.testing.v1 import AppTest

from tests.support import ROOT

STARVED = "synthetic-classifier/1-rank-2-starved"
RECORDED = "synthetic-vision-transformer/4-workers"
_TEXTS = ("title", "header", "subheader", "markdown", "caption")
_ALERTS = ("info", "success", "warning", "error")


def _script(pages, paths):
    from profiling.dashboard.settings import Settings
    from profiling.dashboard.shell import run_dashboard

    run_dashboard(pages, Settings(paths=paths))


def opened(folder=None, page=None, **link):
    paths = () if folder is None else (str(folder),)
    app = AppTest.from_function(_script, args=(ROOT / "pages", paths), default_timeout=120)
    app.query_params.update(link)
    app.run()
    return app if page is None else turned(app, page)


def turned(app, page):
    link = dict(app.query_params)
    app.switch_page(str(ROOT / "pages" / f"{page}.py"))
    app.query_params.update(link)
    return app.run()


def shown(app):
    """All the text of a page, which must have drawn without a fault."""
    assert [error.value for error in app.exception] == []
    texts = [element.value for kind in _TEXTS + _ALERTS for element in app.main.get(kind)]
    texts += [element.proto.title for kind in _ALERTS for element in app.main.get(kind)]
    texts += [f"{metric.label}: {metric.value}" for metric in app.metric]
    for element in app.main.get("html"):
        if not re.search("<(style|script)>", element.proto.body):
            texts.append(" ".join(unescape(re.sub("<[^>]*>", " ", element.proto.body)).split()))
    texts += [" ".join(row.values()) for rows in tables(app).values() for row in rows]
    text = "\n".join(texts).replace("\u2060", "")
    assert not re.search(r"\b(nan|NaN|inf|None)\b(?!\.)", text), text
    return text


def tables(app):
    """By name, each row as {column: text}."""
    found = {}
    for element in app.main.get("bidi_component"):
        data = json.loads(element.proto.json)
        names = [column["name"] for column in data["columns"]]
        found[data["name"]] = [dict(zip(names, row["cells"], strict=True)) for row in data["rows"]]
    return found


def charts(app):
    """Plotly's data and layout, by the chart's description."""
    return {chart.proto.alt: json.loads(chart.proto.spec) for chart in app.get("plotly_chart")}


def legend(chart):
    return [trace["name"] for trace in chart["data"] if "name" in trace]
