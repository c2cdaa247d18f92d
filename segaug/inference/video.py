"""Labelling the frames of a video file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import cv2
import numpy as np

from segaug.config import DataConfig
from segaug.config.model import Format
from segaug.data import ClassMap
from segaug.errors import UserError
from segaug.inference.areas import AreasFile
from segaug.inference.formats import is_prediction, render, write_prediction
from segaug.outputs import guard_outputs
from segaug.threads import in_threads

if TYPE_CHECKING:
    from segaug.inference import Predictor

_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})
_PICTURES = (Format.COLOR, Format.OVERLAY)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


class VideoJob:
    """A PNG or a row of areas for each frame or, if `out` names an MP4 file, that video."""

    def __init__(self, video: Path, out: Path, form: Format, data: DataConfig) -> None:
        self.video, self.out, self.form = video, out, form
        self.writes_video = out.suffix.lower() in _SUFFIXES
        if self.writes_video and (form not in _PICTURES or out.suffix.lower() != ".mp4"):
            raise UserError(
                "A video is lossy, so it can only show labels. Give an .mp4 file as --out with "
                "--format overlay or color; or a folder, for a PNG of each frame."
            )
        if form in (Format.COCO, Format.TIFF):
            raise UserError(
                f"A video cannot give --format {form}. Choose index, color, overlay or areas."
            )
        if form == Format.AREAS:
            self.areas = AreasFile(out, ClassMap.from_config(data), [video])
            self.out = self.areas.path
        elif self.writes_video:
            guard_outputs([out], "--out", lambda _: False, [video])
        elif out.is_file():
            raise UserError(f"{out} is a file. Give a folder as --out.")
        else:
            taken = [it for it in out.glob("*.png") if it.stem.rpartition("_")[0] == video.stem]
            guard_outputs(taken, "--out", is_prediction, [video])
        with self._opened() as capture:
            self.samples = range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
            """The frames. Until they are read, as many as the file states."""
            self.rate = capture.get(cv2.CAP_PROP_FPS) or 25

    def run(self, predictor: Predictor, progress: Callable[[], object] = lambda: None) -> None:
        classes, bands = predictor.classes, predictor.bands
        frames, copies = tee(map(bands.convert, self._frames()))
        labelled = zip(frames, predictor.stream(copies), strict=True)
        pictures = (render(*pair, classes, bands, self.form) for pair in labelled)

        def write(numbered: tuple[int, np.ndarray]) -> None:
            path = self.out / f"{self.video.stem}_{numbered[0]:06}.png"
            write_prediction(path, [numbered[1]], self.video, classes)

        if self.form == Format.AREAS:
            written = self._count(labels for _, labels in labelled)
        elif self.writes_video:
            written = self._encode(pictures)
        else:
            written = in_threads(write, enumerate(pictures))
        for count, _ in enumerate(written, start=1):
            self.samples = range(count)
            progress()

    def _frames(self) -> Iterator[np.ndarray]:
        with self._opened() as capture:
            found, frame = capture.read()
            if not found:
                raise self._unreadable()
            while found:
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                found, frame = capture.read()

    def _count(self, frames: Iterator[np.ndarray]) -> Iterator[None]:
        rows = []
        for number, labels in enumerate(frames):
            rows.append(self.areas.row(self.video.name, number, labels))
            yield
        self.areas.write(rows)

    def _encode(self, pictures: Iterator[np.ndarray]) -> Iterator[None]:
        self.out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".segaug-", dir=self.out.parent) as scratch:
            partial, writer = Path(scratch) / "video.mp4", cv2.VideoWriter()
            try:
                for picture in pictures:
                    form = cv2.VideoWriter.fourcc(*"mp4v"), self.rate, picture.shape[1::-1]
                    if not (writer.isOpened() or writer.open(str(partial), *form)):
                        raise UserError(f"{self.out} cannot be written. Give a folder as --out.")
                    writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
                    yield
            finally:
                writer.release()
            partial.replace(self.out)

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        # An absolute path, which FFmpeg cannot take for an address.
        capture = cv2.VideoCapture(str(self.video.resolve()), cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise self._unreadable()
            yield capture
        finally:
            capture.release()

    def _unreadable(self) -> UserError:
        return UserError(f"{self.video} cannot be read as a video. Convert it to MP4.")
