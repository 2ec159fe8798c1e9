"""A job as TensorBoard event files."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard.summary import custom_scalars

from torch_offrl.analysis.results import beta_label
from torch_offrl.analysis.statistics import margin_95
from torch_offrl.app.events import EVENTS, EventFile
from torch_offrl.app.planning import PlannedJob
from torch_offrl.benchmark.runner import ChunkResult
from torch_offrl.figures.maps import Maps, add_scale, draw_marked_map, has_map, one_fit
from torch_offrl.randomness import Floats

CURVES = (
    *("score", "value", "estimate", "loss", "mean_penalty", "width_coverage"),
    *("spurious", "intrinsic", "optimization"),
)
HEAT_MAPS = ("counts", "bellman_error", "width", "action", "q_error", "value_error")
# Each column of the HParams tab, and whether it is a number. The first five are shown at first.
HPARAMS = {
    **dict.fromkeys(
        ("instance", "learner", "penalty", "beta", "changed", "behavior", "task"), False
    ),
    **dict.fromkeys(("size", "seeds"), True),
}
HPARAM_METRICS = ("suboptimality", "score", "overestimation", "value", "absolute_error")


def event_files(
    planned: PlannedJob, result: ChunkResult, training: pd.DataFrame | None
) -> dict[str, bytes]:
    """File contents by path in the job's folder.

    Jobs on one instance share their tags, which puts their learners side by side in a chart.
    Each of several betas is a run of its own, for the same reason.
    """
    section, rows = section_of(planned), result.rows
    overestimation = rows["estimate"] - rows["value"]
    rows = rows.assign(overestimation=overestimation, absolute_error=overestimation.abs())
    metric = "suboptimality" if planned.job.task == "control" else "absolute_error"
    largest, files = int(rows["size"].max()), {}
    for index, (beta, folder) in enumerate(_run_folders(planned).items()):
        run, own = _Run(planned), rows[rows["beta"] == beta]
        trial = f"{planned.name[-10:]} {folder[:-1]}".strip()
        run.add(_hparams_layout())
        run.add(hparams_pb(_hyperparameters(planned, beta, largest), trial_id=trial))
        for name in (metric, "overestimation", "value", "score"):
            run.scalar(f"~final/{name}", own.loc[own["size"] == largest, name].mean(), 0)
        for name in (metric, "overestimation"):
            run.curve(section, name, own, "size")
        if training is not None:
            run.training_curves(training[training["beta"] == beta])
        elif result.trace is not None:
            _add_iterations(run, section, result.trace, beta)
        if result.maps:
            _add_maps(run, section, one_fit(result.maps, index), with_counts=index == 0)
        files[folder + EVENTS] = run.content()
    return files


def live_events(planned: PlannedJob, training: pd.DataFrame) -> dict[str, bytes]:
    """The points of these rows of the `training` curves, by the folder of their run."""
    contents = {}
    for beta, folder in _run_folders(planned).items():
        run = _Run(planned)
        run.training_curves(training[training["beta"] == beta])
        contents[folder] = run.content()
    return contents


def _run_folders(planned: PlannedJob) -> dict[str, str]:
    betas = [beta_label(beta) for beta in planned.job.penalty.betas]
    return {beta: f"beta={beta}/" if len(betas) > 1 else "" for beta in betas}


class _Run(EventFile):
    """The events of one learner, whose curves are means over seeds with 95% bands."""

    def __init__(self, planned: PlannedJob) -> None:
        super().__init__()
        self.planned = planned
        self._charts: defaultdict[str, dict[str, object]] = defaultdict(dict)

    def training_curves(self, training: pd.DataFrame) -> None:
        for size, rows in training.groupby("size"):
            section = f"{section_of(self.planned)} training, size {size}"
            for name in CURVES:
                self.curve(section, name, rows, "gradient_step")

    def curve(self, section: str, name: str, rows: pd.DataFrame, against: str) -> None:
        # The tilde sorts supporting series after the charts that people come for.
        tags = [f"{section}/{name}", *(f"~bands/{section}/{name}_{e}" for e in ("low", "high"))]
        values, steps = rows[name].to_numpy(float), rows[against].to_numpy()
        for step in np.unique(steps[np.isfinite(values)]):
            band = _band(values[steps == step], has_spread=not self.planned.job.data.path)
            for tag, point in zip(tags, band, strict=True):
                self.scalar(tag, point, int(step))
            title = f"{name} by {against.replace('_', ' ')}, with 95% band"
            self._charts[section][title] = ["Margin", tags]

    def content(self) -> bytes:
        # TensorBoard lays a section's charts out last to first.
        layout = {title: dict(reversed(charts.items())) for title, charts in self._charts.items()}
        self.add(custom_scalars(layout))  # type: ignore[no-untyped-call]
        return super().content()


def section_of(planned: PlannedJob) -> str:
    return planned.sweep or planned.job.instance.name


def _band(values: Floats, has_spread: bool) -> tuple[float, float, float]:
    """The mean and its interval, as in `summarize`, which would cost more than a small job."""
    fitted = values[np.isfinite(values)]
    mean, margin, count = fitted.mean(), 0.0, len(fitted)
    if has_spread and count > 1:
        margin = margin_95(fitted.std(ddof=1) / np.sqrt(count), count - 1)
    return mean, mean - margin, mean + margin


def _hyperparameters(planned: PlannedJob, beta: str, size: int) -> dict[str, Any]:
    job, described = planned.job, planned.job.description()
    own = {"beta": beta, "size": size, "seeds": job.seeds, "changed": " ".join(planned.changed)}
    return {name: (described | own)[name] for name in HPARAMS}


def _hparams_layout() -> Summary:
    """Without this, TensorBoard makes a column of every scalar of every instance."""
    columns = [
        api_pb2.HParamInfo(
            name=name, type=f"DATA_TYPE_{'FLOAT64' if is_number else 'STRING'}", differs=place < 5
        )
        for place, (name, is_number) in enumerate(HPARAMS.items())
    ]
    metrics = [
        api_pb2.MetricInfo(name=api_pb2.MetricName(tag=f"~final/{name}"), display_name=name)
        for name in HPARAM_METRICS
    ]
    experiment = api_pb2.Experiment(hparam_infos=columns, metric_infos=metrics)
    content = metadata.create_summary_metadata(HParamsPluginData(experiment=experiment))
    tensor = metadata.NULL_TENSOR
    return Summary(
        value=[Summary.Value(tag=metadata.EXPERIMENT_TAG, metadata=content, tensor=tensor)]
    )


def _add_iterations(run: EventFile, section: str, trace: pd.DataFrame, beta: str) -> None:
    sizes = trace["size"].to_numpy()
    shown = (sizes == sizes.max()) & (trace["beta"].to_numpy() == beta)
    iterations, place = np.unique(trace["iteration"].to_numpy()[shown], return_inverse=True)
    means = np.bincount(place, trace["q_error"].to_numpy()[shown]) / np.bincount(place)
    for iteration, mean in zip(iterations.tolist(), means, strict=True):
        run.scalar(f"{section} per iteration/q_error", mean, iteration)


def _add_maps(run: EventFile, section: str, fit: Maps, with_counts: bool) -> None:
    for name in HEAT_MAPS:
        if has_map(fit, name) and (with_counts or name != "counts"):
            figure = Figure(figsize=(4, 3.2), dpi=100)
            axes = figure.add_axes((0.16, 0.15, 0.64, 0.75))
            add_scale(draw_marked_map(axes, name, fit), axes)
            run.image(f"{section}/{name}", figure)
