"""A finished job as TensorBoard event files."""

import math
from collections import defaultdict
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard.summary import custom_scalars

from torch_offrl.analysis.statistics import summarize
from torch_offrl.app.events import EVENTS, EventFile
from torch_offrl.app.figures.maps import draw_map
from torch_offrl.app.planning import PlannedJob
from torch_offrl.randomness import Floats

HEAT_MAPS = ("counts", "penalty", "value_error")
# Each column of the HParams tab, and whether it is a number. The first five are shown at first.
HPARAMS = {
    **dict.fromkeys(
        ("instance", "learner", "penalty", "beta", "changed", "behavior", "task"), False
    ),
    **dict.fromkeys(("size", "seeds"), True),
}
HPARAM_METRICS = ("suboptimality", "overestimation", "value", "absolute_error")


def event_files(
    planned: PlannedJob, rows: pd.DataFrame, trace: pd.DataFrame | None, maps: dict[str, Floats]
) -> dict[str, bytes]:
    """File contents by path in the job's folder.

    Jobs on one instance share their tags, which puts their learners side by side in a chart.
    Each of several betas is a run of its own, for the same reason.
    """
    summary = summarize(rows).sort_values("size", kind="stable")
    metric, betas = summary["metric"].iloc[0], rows["beta"].unique()
    section = planned.sweep or planned.job.instance.name
    runs: defaultdict[str, EventFile] = defaultdict(EventFile)

    job_run = runs[""]
    charts = {
        f"{name} by dataset size, with 95% band": ["Margin", _band_tags(section, name)]
        for name in (metric, "overestimation")
    }
    job_run.add(custom_scalars({section: charts}))  # type: ignore[no-untyped-call]

    last = summary[summary["beta"] == betas[0]].iloc[-1]
    job_run.add(_hparams_layout())
    hyperparameters = _hyperparameters(planned, betas[0], int(last["size"]))
    job_run.add(hparams_pb(hyperparameters, trial_id=planned.name[-10:]))
    for name, column in {
        metric: "mean",
        "overestimation": "overestimation",
        "value": "value",
    }.items():
        job_run.scalar(f"~final/{name}", last[column], 0)

    for index, beta in enumerate(betas):
        run = runs[f"beta={beta}/" if len(betas) > 1 else ""]
        for row in summary[summary["beta"] == beta].to_dict("records"):
            for name, column in ((metric, "mean"), ("overestimation", "overestimation")):
                ends = (row[f"{column}_{end}"] for end in ("low", "high"))
                band = [row[column], *(row[column] if math.isnan(end) else end for end in ends)]
                for tag, value in zip(_band_tags(section, name), band, strict=True):
                    run.scalar(tag, value, row["size"])
        if trace is not None:
            _add_iterations(run, section, trace[trace["beta"] == beta])
        for name in HEAT_MAPS if maps else ():
            if name != "penalty" or beta != "0":
                run.image(f"{section}/{name}", _heat_map(name, maps[name][index]))
    return {folder + EVENTS: run.content() for folder, run in runs.items()}


def _band_tags(section: str, name: str) -> list[str]:
    # The tilde sorts supporting series after the charts that people come for.
    return [f"{section}/{name}", *(f"~bands/{section}/{name}_{end}" for end in ("low", "high"))]


def _hyperparameters(planned: PlannedJob, beta: str, size: int) -> dict[str, Any]:
    job, described = planned.job, planned.job.description()
    changed = [
        f"{group}.{key}={described[f'{group}.{key}']}"
        for group, settings in job.groups.items()
        for key in settings.model_dump(exclude_defaults=True)
        if f"{group}.{key}" in described
    ]
    own = {"beta": beta, "size": size, "seeds": job.seeds, "changed": " ".join(changed)}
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


def _add_iterations(run: EventFile, section: str, trace: pd.DataFrame) -> None:
    largest = trace[trace["size"] == trace["size"].max()]
    for name in largest.columns.intersection(["q_error", "loss"]):
        for iteration, value in largest.groupby("iteration")[name].mean().items():
            run.scalar(f"{section} per iteration/{name}", value, int(str(iteration)))


def _heat_map(name: str, cells: Floats) -> Figure:
    figure = Figure(figsize=(3.6, 3), dpi=100)
    draw_map(figure.add_axes((0.03, 0.05, 0.85, 0.83)), name, cells)
    return figure
