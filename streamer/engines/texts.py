"""Decoders for text and JSON, which are the same for every engine."""

import json
from typing import Any

from streamer.runtime.asset_file import AssetFile


def decode_text(file: AssetFile) -> str:
    return file.data.decode(json.detect_encoding(file.data))


def decode_json(file: AssetFile) -> Any:
    return json.loads(file.data)
