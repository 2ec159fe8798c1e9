"""TensorBoard event files, built in memory so that they can be written whole."""

import io
import math
import time
from typing import TYPE_CHECKING

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

if TYPE_CHECKING:  # a fit draws no figure, and Matplotlib is slow to load
    from matplotlib.figure import Figure

EVENTS = "events.out.tfevents.offrl"


class EventFile:
    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._writer = RecordWriter(self._buffer)
        self._write(Event(file_version="brain.Event:2"))

    def add(self, summary: Summary, step: int = 0) -> None:
        self._write(Event(summary=summary, step=step))

    def scalar(self, tag: str, value: float, step: int) -> None:
        if math.isfinite(value):
            self.add(Summary(value=[Summary.Value(tag=tag, simple_value=value)]), step)

    def image(self, tag: str, figure: "Figure") -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png")
        width, height = figure.canvas.get_width_height()
        image = Summary.Image(height=height, width=width, encoded_image_string=png.getvalue())
        self.add(Summary(value=[Summary.Value(tag=tag, image=image)]))

    def content(self) -> bytes:
        return self._buffer.getvalue()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
