"""The heights in an OpenEXR image, as terrain generators and engines export them."""

import contextlib
import io
from pathlib import Path

import numpy as np
import OpenEXR

from streamer.errors import InvalidInputError
from streamer.tools.importers import pictures
from streamer.tools.importers.heights import Heights, check_size


def read(file: Path) -> Heights:
    file.open("rb").close()  # The library would not say why it cannot.
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said):  # It prints why a part cannot be read, and goes on without it.
            low, high = OpenEXR.File(str(file), header_only=True).header()["dataWindow"]
            check_size(file, *(int(end) - int(start) + 1 for start, end in zip(low, high, strict=True)))
            image = OpenEXR.File(str(file), separate_channels=True)
            channels = {name: channel.pixels for name, channel in image.channels().items()}
    except (RuntimeError, ValueError, IndexError) as error:
        cause = " ".join(said.getvalue().split()) or error
        raise InvalidInputError(f"{file}: not an EXR file, or a damaged one: {cause}") from None
    planes = {name.rpartition(".")[2].upper(): plane for name, plane in channels.items()}
    is_ambiguous = len(planes) < len(channels)
    alpha = planes.pop("A") if "A" in planes and len(planes) > 1 else None
    chosen = [planes[name] for name in "RGB"] if planes.keys() == set("RGB") else list(planes.values())
    if is_ambiguous or not (len(chosen) == 1 or planes.keys() == set("RGB")) or chosen[0].dtype.kind not in "uf":
        raise InvalidInputError(
            f"{file}: any of its channels {', '.join(channels)} could be the heights; save only one"
        )
    is_void = alpha == 0 if alpha is not None and alpha.any() else None
    samples = pictures.heights_of(file, np.stack(chosen, axis=-1), is_void, None)
    if samples.dtype == np.float16:  # Which few engines take, and which --offset would round away.
        samples = samples.astype(np.float32)
    return Heights(samples[::-1], None if is_void is None else is_void[::-1])
