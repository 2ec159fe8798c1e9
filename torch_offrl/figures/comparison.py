"""The figures of any sweep: learners side by side, with a panel per problem."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_offrl.analysis.names import display_name
from torch_offrl.analysis.results import (
    in_reading_order,
    learner_names,
    problem_names,
    setting_columns,
)
from torch_offrl.figures.style import (
    GREEN,
    NAIVE,
    ORANGE,
    PALETTE,
    PESSIMISTIC,
    PINK,
    REFERENCE,
    SKY,
    Drawn,
    band,
    panels,
    zero_line,
)

MAX_PANELS = 12
MAX_LINES = 12
MAX_KEYS = 6
Styles = dict[str, dict[str, Any]]
_LEARNER_STYLES = {"tabular": ("-", "s"), "linear": ("-", "o"), "neural": ("--", "^")}
# A penalty or a baseline has the same color in every report, unless two of its kind meet.
_OWN_COLORS = {
    **{"none": NAIVE, "elliptical": PESSIMISTIC, "ensemble": GREEN},
    **{"support": PINK, "shrinkage": SKY, "cloning": ORANGE},
}
_MORE_COLORS = ("#332288", "#999933", "#882255", "#444444", "#44AA99", "#AA4499", "#661100")
_CAPTIONS = {
    "comparison": (
        "How far each learner falls short, so lower is better. Bands and bars are 95% intervals "
        "over seeds. Where there is a gray dotted line, a learner that does not get under it has "
        "done no better than taking each state's most logged action."
    ),
    "overestimation": (
        "What each learner believes its policy is worth, minus what it is worth. Above zero it "
        "is too hopeful, as naive learners tend to be. Below zero it is cautious."
    ),
}


def comparison_figures(summary: pd.DataFrame, names: Mapping[str, str]) -> Iterator[Drawn]:
    """`names` are the display names that users' learners gave themselves."""
    styles = method_styles(summary)
    summary = summary.assign(style=summary["method"].map(styles))
    curves = {key: rows for key in _numeric_keys(summary) if len(rows := _along(summary, key))}
    problems = _by_problem(summary)
    is_cut = len(problems) > MAX_PANELS and any(
        key.startswith(("instance.", "behavior.", "data.")) for key in curves
    )
    for name, column in (("comparison", "mean"), ("overestimation", "overestimation")):
        # There is nothing to draw if every fit diverged, or if a learner gives no estimate.
        drawn = [rows for rows in problems if rows[column].notna().any()]
        caption = _CAPTIONS[name]
        if is_cut:  # the curves show the rest better than pages of panels would
            drawn, caption = drawn[:2], f"{caption} These are the first of {len(drawn)} problems."
        for page, start in enumerate(range(0, len(drawn), MAX_PANELS), 1):
            figure = _figure(drawn[start : start + MAX_PANELS], "size", column, names)
            yield Drawn(name + (f"_{page}" if page > 1 else ""), figure, caption)
    for key, rows in itertools.islice(curves.items(), MAX_KEYS):
        caption = (
            f"How each learner's shortfall changes with {key}, at the largest dataset size. "
            f"Lower is better, and bands are 95% intervals. A line without markers is a learner "
            f"that was not swept over it."
        )
        if len(drawn := _by_problem(rows)) > MAX_PANELS:
            caption += f" These are the first of {len(drawn)} problems."
        figure = _figure(drawn[:MAX_PANELS], key, "mean", names)
        yield Drawn("by_" + re.sub(r"\W", "_", key), figure, caption)


def _by_problem(summary: pd.DataFrame) -> list[pd.DataFrame]:
    ordered = in_reading_order(summary).groupby("problem")
    return [ordered.get_group(problem) for problem in summary["problem"].unique()]


def _numeric_keys(summary: pd.DataFrame) -> list[str]:
    keys = [*map(str, summary[setting_columns(summary)].select_dtypes("number")), "beta"]
    return [key for key in keys if summary[key].nunique() > 1]


def _along(summary: pd.DataFrame, key: str) -> pd.DataFrame:
    """The rows of the problems on which `key` was swept, named as if it were not a setting."""
    place = pd.to_numeric(summary[key], errors="coerce")
    if key == "beta":
        place = place.mask(summary["penalty"] == "none")
        rest = summary.assign(beta=summary["beta"].mask(place.notna(), ""))
    else:
        rest = summary.drop(columns=key)
    methods = learner_names(rest).str.replace(r" beta=(?= |$)", "", regex=True)
    rows = rest.assign(problem=problem_names(rest), method=methods, **{key: place})
    rows = rows[rows["size"] == rows.groupby("problem")["size"].transform("max")]
    rows = rows[rows["mean"].notna()]
    points = rows.groupby(["problem", "method"])[key].transform("nunique")
    fewest = 3 if key == "beta" else 2  # two betas are two learners to compare
    return rows[points.groupby(rows["problem"]).transform("max") >= fewest]


def _figure(problems: list[pd.DataFrame], x: str, column: str, names: Mapping[str, str]) -> Figure:
    methods = {method for rows in problems for method in rows["method"]}
    shown = {method: display_name(method, names) for method in methods}
    if len({*shown.values()}) == len(methods):  # a subclass may have inherited its name
        problems = [rows.assign(method=rows["method"].map(shown)) for rows in problems]
    most_methods = max(rows["method"].nunique() for rows in problems)
    as_lines = [
        x != "size" or (rows[x].nunique() > 1 and most_methods <= MAX_LINES) for rows in problems
    ]
    height = 3.0 if all(as_lines) else max(3.0, 1.2 + 0.2 * most_methods)
    figure, axes = panels(len(problems), 3 if all(as_lines) else 2, min(height, 30))
    if not all(as_lines):
        figure.set_figwidth(1.4 * figure.get_figwidth())
    # A line along a swept key joins several learners, and looks like the first of them.
    firsts = pd.concat(problems).drop_duplicates("method")
    styles: Styles = dict(zip(firsts["method"], firsts["style"], strict=True))
    for panel, rows, has_lines in zip(axes, problems, as_lines, strict=True):
        name = rows["metric"].iloc[0].replace("_", " ") if column == "mean" else "estimate - value"
        if has_lines:
            _draw_lines(panel, rows, x, column, styles)
            panel.set_ylabel(name)
        else:
            draw_dots(panel, rows, column, styles)
            panel.set_xlabel(f"{name} at size {rows['size'].max():g}")
        panel.set_title(textwrap.fill(rows["problem"].iloc[0], 44), parse_math=False)
    add_legend(figure)
    return figure


def add_legend(figure: Figure) -> None:
    """One legend for all panels, below them."""
    labeled = {
        label.replace("$", r"\$"): handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if labeled:
        columns = max(1, int(figure.get_figwidth() * 13 / (8 + max(map(len, labeled)))))
        figure.set_figheight(figure.get_figheight() + 0.17 * (len(labeled) // columns))
        place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns}
        figure.legend(labeled.values(), labeled, handlelength=3, **place)


def method_styles(summary: pd.DataFrame) -> Styles:
    """Among fitted value iterations, the color tells the penalty and the line tells the model."""
    rows = in_reading_order(summary.assign(size=0)).drop_duplicates("method").to_dict("records")
    colors: dict[str, str | None] = {}
    kinds = {}
    for row in rows:
        method, is_fitted = row["method"], row["learner"] in _LEARNER_STYLES
        kind = method.partition(" ")[2].replace("naive (beta=0)", "naive") if is_fitted else method
        family = row["penalty"] if is_fitted else row["learner"]
        own = _OWN_COLORS.get("none" if kind.startswith("naive") else family)
        colors.setdefault(kind, None if own in colors.values() else own)
        kinds[method] = kind
    free = itertools.cycle(c for c in (*_MORE_COLORS, *PALETTE[1:]) if c not in colors.values())
    colors = {kind: color or next(free) for kind, color in colors.items()}
    styles = {}
    for row in rows:
        line, marker = _LEARNER_STYLES.get(row["learner"], ("-.", "D"))
        color = colors[kinds[row["method"]]]
        styles[row["method"]] = {"color": color, "linestyle": line, "marker": marker}
    return styles


def _most_logged(rows: pd.DataFrame, x: str, column: str) -> "pd.Series[float] | None":
    if column != "mean" or rows["task"].iloc[0] != "control" or rows["cloning_value"].isna().all():
        return None
    # From the row with the most seeds, since rows of different jobs must not be averaged.
    fullest = rows.sort_values([x, "seeds"]).groupby(x).last()
    return fullest["optimal_value"] - fullest["cloning_value"]


def _draw_lines(axes: Axes, rows: pd.DataFrame, x: str, column: str, styles: Styles) -> None:
    for method, cells in rows.groupby("method", sort=False):
        style: dict[str, Any] = styles[str(method)] | {"label": method}
        if x == "size" or cells[x].nunique() > 1:
            band(axes, cells.dropna(subset=x), x, column, **style)
        else:
            axes.axhline(cells[column].iloc[0], **style).set_marker("none")
    if (most_logged := _most_logged(rows, x, column)) is not None:
        axes.plot(most_logged, color=REFERENCE, linestyle=":", label="most logged action")
    zero_line(axes)
    scale_x(axes, rows[x])


def scale_x(axes: Axes, places: "pd.Series[float]") -> None:
    """A logarithmic axis for sizes, and for any key that spans a wide range."""
    values = sorted(places.dropna().unique())
    positive = [value for value in values if value > 0]
    is_wide = len(values) < 20 and len(positive) > 1 and positive[-1] >= 20 * positive[0]
    if places.name == "size" or (is_wide and values[0] > 0):
        axes.set_xscale("log")
    elif is_wide:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
    axes.autoscale_view()
    axes.set_xlabel("dataset size" if places.name == "size" else str(places.name))
    axes.tick_params(which="minor", labelbottom=False)
    if len(values) <= 6:
        axes.set_xticks(values, [f"{value:g}" for value in values])
    elif is_wide and places.name != "size":  # as a user types them, and with no TeX to parse
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")


def draw_dots(axes: Axes, rows: pd.DataFrame, column: str, styles: Styles) -> None:
    """A line for each learner, with its mean and interval at the largest size."""
    rows = rows[rows["size"] == rows["size"].max()]
    for place, row in enumerate(rows.to_dict("records")):
        style: dict[str, Any] = styles[row["method"]] | {"linestyle": "none"}
        axes.errorbar(row[column], place, xerr=abs(row[f"{column}_high"] - row[column]), **style)
    if (most_logged := _most_logged(rows, "size", column)) is not None:
        label = "most logged action"
        axes.axvline(most_logged.iloc[0], color=REFERENCE, linestyle=":", label=label)
    axes.axvline(0, color="black", linewidth=0.5)
    names = [textwrap.fill(method, 40) for method in rows["method"]]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.set(ylim=(len(rows) - 0.5, -0.5))
