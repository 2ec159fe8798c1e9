import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from torch_offrl.analysis.tables import Table
from torch_offrl.app.gathering import gather
from torch_offrl.app.latex import escaped, latex_tables
from torch_offrl.figures.comparison import comparison_figures
from torch_offrl.figures.maps import draw_map, one_fit
from torch_offrl.figures.style import nest_coinciding_lines


@pytest.mark.usefixtures("no_figures")
def test_a_swept_key_gets_a_curve_and_every_beta_a_row_in_hparams(offrl):
    line = "run -m out=out instance.states=6 instance.horizon=3 lower_bound=false seeds=4"
    status, printed, _ = offrl(f"{line} behavior.epsilon=0.1,0.5 penalty.beta=[0,2] data.size=9")
    assert status == 0
    assert "tabular naive (beta=0)" in printed
    page = Path("out/report.html").read_text()
    assert page.count("<img") == len(re.findall(r"<figcaption>\w", page)) == 3
    rows = pd.read_csv("out/results.csv")
    means = rows.groupby(["beta", "behavior.epsilon"])["suboptimality"].mean()
    assert means[2, 0.5] < means[0, 0.5]
    best = rf"Tabular FVI (elliptical, $\beta$=2) & 9 & 4 & \textbf{{\boldmath {means[2, 0.5]:.3f} "
    assert best in Path("out/tables.tex").read_text()
    captions = re.findall(r"caption.*", Path("out/tables.tex").read_text())
    common = {frozenset(re.findall(r"\S+=\d+", text.split("All runs")[1])) for text in captions}
    assert common == {frozenset({"states=6", "horizon=3"})}

    *_, curve = comparison_figures(gather(Path("out")).summary_of(None), {})
    assert curve.name == "by_behavior_epsilon"
    for beta, drawn in zip((0, 2), curve.figure.axes[0].lines, strict=False):
        np.testing.assert_allclose(drawn.get_xydata(), means[beta].reset_index())

    summary = pd.read_csv("out/summary.csv")
    listed = []
    for folder in Path("out").glob("*/beta=*"):
        events = EventAccumulator(str(folder)).Reload()
        content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        beta = metadata.parse_session_start_info_plugin_data(content).hparams["beta"].string_value
        tags = ("~final/suboptimality", "~bands/random_tabular/suboptimality_high")
        listed.append([float(beta), *(events.Scalars(tag)[0].value for tag in tags)])
    expected = summary[["beta", "mean", "mean_high"]].to_numpy().tolist()
    np.testing.assert_allclose(sorted(listed), sorted(expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("a_b & 5% #1 {x} $y$", r"a\_b \& 5\% \#1 \{x\} \$y\$"),
        (r"\input ~^", r"\textbackslash{}input \textasciitilde{}\textasciicircum{}"),
        ("-0.5 ± 1e-05 [-1, 2]", r"$-$0.5 $\pm$ 1e-05 {[}$-$1, 2{]}"),
        ("<b>\n\nTaxi-v4", "$<$b$>$  Taxi-v4"),
    ],
)
def test_text_stays_text_in_latex(text, latex):
    assert escaped(text) == latex
    assert (
        latex_tables([Table(text, pd.DataFrame({"a": [text]}))]).lower().count(latex.lower()) == 3
    )


def test_every_table_has_a_label_of_its_own():
    headings = ["lake (optimal 1.5)", "lake (optimal 2)", "lake 2", "lake: scores"]
    found = latex_tables(Table(heading, pd.DataFrame({"a": ["1"]})) for heading in headings)
    assert re.findall(r"label\{tab:(.*)\}", found) == ["lake", "lake--2", "lake-2", "lake-scores"]


def test_only_a_hidden_line_is_widened():
    axes = Figure().add_subplot()
    lines = [axes.plot([1, 2, 3], y, "o-", lw=1)[0] for y in ([1, 2, 3], [3, 2, 1], [1, 2, 3.001])]
    nest_coinciding_lines(axes)
    assert [line.get_linewidth() > 1 for line in lines] == [True, False, False]


@pytest.mark.usefixtures("no_figures")
def test_a_grids_maps_lie_along_its_axes(offrl):
    line = "run out=out instance=pendulum instance.horizon=2 learner=linear penalty.beta=1"
    assert offrl(f"{line} seeds=1 data.size=9 lower_bound=false")[0] == 0
    (folder,) = Path("out").glob("pendulum*")
    images = EventAccumulator(str(folder)).Reload().Tags()["images"]
    assert {"pendulum/counts", "pendulum/bellman_error", "pendulum/width"} <= set(images)
    fit = one_fit(dict(np.load(folder / "maps.npz")), 0)
    assert fit["counts"].sum() == 2 * 9
    image = draw_map(Figure().add_subplot(), "true_value", fit)
    assert (image.axes.get_xlabel(), image.get_extent()[2:]) == ("angle", [-8, 8])
    speed, angle = np.unravel_index(image.get_array().argmax(), image.get_array().shape)
    assert (speed, angle) == (90, 90)  # upright and still


@pytest.mark.usefixtures("no_figures")
def test_a_sweeps_page_and_terminal_open_with_its_winner_and_show_the_chosen_weight(offrl):
    line = "run -m out=out penalty=none,elliptical seeds=12 lower_bound=false"
    printed = " ".join(
        offrl(f"{line} instance=bandit instance.actions=200 data.size=2000")[1].split()
    )
    rows = pd.read_csv("out/results.csv").set_index("penalty")
    naive, penalized = rows.loc["none"], rows.loc["elliptical"]
    opening = (
        f"On bandit, native data, at size 2,000, tabular elliptical beta=auto wins with a mean "
        f"score of {penalized['score'].mean():z.2f}."
    )
    page = Path("out/report.html").read_text()
    assert printed.startswith(opening)
    assert f"</h1> <p><strong>{opening}" in " ".join(page.split())
    for text in (printed, page):
        assert f"it overvalues the actions it picks by {naive['spurious'].mean():.3g}," in text
    weights = f"{penalized['beta_used'].min():.3g} to {penalized['beta_used'].max():.3g}"
    assert f"<td>{weights}" in page


@pytest.mark.usefixtures("no_figures")
@pytest.mark.lengthy
def test_a_learner_has_one_name_and_one_look_in_every_figure(offrl):
    line = "run -m out=out instance.states=4 instance.horizon=2 data.size=[9,20] seeds=2"
    offrl(f"{line} learner=cloning,bcq,tabular penalty=support")
    printed = offrl(f"{line} penalty=support learner.ridge=2")[1]
    assert "tabular support beta=auto learner.ridge=2" in printed
    looks = [
        (drawn.name, line.get_label(), line.get_color())
        for drawn in comparison_figures(gather(Path("out")).summary_of(None), {})
        for line in drawn.figure.axes[0].lines
        if line.get_label().startswith(
            ("Tabular FVI (support penalty, ", "BCQ", "Behavior cloning")
        )
    ]
    assert {"comparison", "overestimation"} <= {name for name, *_ in looks}
    assert len({look[1:] for look in looks}) == len({look[2] for look in looks}) == 4


@pytest.mark.usefixtures("no_figures")
@pytest.mark.lengthy
def test_a_lower_bound_is_reported_on_the_worse_of_its_forms(offrl):
    line = "run instance=unidentifiable_control learner=linear penalty.beta=[0,1] seeds=3"
    printed = " ".join(offrl(f"{line} out=both")[1].split())
    means = pd.read_csv("both/results.csv").groupby(["beta", "instance.reward"])["suboptimality"]
    forms = means.mean().unstack()
    assert list(forms) == [0, 1]
    assert (forms[0] != forms[1]).any()
    shown = gather(Path("both")).summary_of(None).sort_values("beta")
    np.testing.assert_allclose(shown["mean"], forms.max(axis="columns"))
    assert shown["difference"].iloc[1] == pytest.approx(np.diff(forms.max(axis="columns"))[0])
    assert printed.startswith("On unidentifiable_control, native data, the worse of its two forms")
    assert len(pd.read_csv("both/summary.csv")) == 4

    assert "No winner is named on one form" in offrl(f"{line} instance.reward=0 out=one")[1]
    assert len(list(Path("one").glob("*/job.json"))) == 1


@pytest.mark.usefixtures("no_figures")
@pytest.mark.lengthy
def test_a_papers_table_has_display_names_and_bold_for_what_a_paired_test_cannot_beat(offrl):
    Path("mine/learner").mkdir(parents=True)
    Path("mine/learner/named.yaml").write_text("_target_: named_copy.Copy")
    Path("mine/named_copy.py").write_text(
        "from torch_offrl.algorithms.bcq import BCQ\nclass Copy(BCQ):\n  display_name = 'R&D'"
    )
    line = "run -m out=out learner=bcq,named,cloning seeds=10 lower_bound=false --config-dir mine"
    assert offrl(line)[0] == 0
    scores = pd.read_csv("out/results.csv").pivot(index="seed", columns="learner", values="score")
    assert stats.ttest_rel(scores["bcq"], scores["cloning"], alternative="greater").pvalue < 0.025
    header, _, row, _, _, legend, *_ = Path("out/tables.tex").read_text().splitlines()[10:]
    header = re.sub(r"\\begin\S*?@\{\}\}|\\end\{tabular\}", "", header[:-3]).replace("\\\\", " ")
    is_bold = dict(zip(header.split(" & "), row.split(" & "), strict=True))
    assert [name for name, cell in is_bold.items() if "textbf" in cell] == ["BCQ", r"R\&D"]
    assert "Behavior cloning" in is_bold
    assert "Bold marks the best" in legend
    line = "run experiment=leaderboard sweep=lower_bound/minimax learner=named"
    offrl(f"{line} seeds=2 out=board --config-dir mine")
    assert r"R\&D &" in Path("board/tables.tex").read_text()
