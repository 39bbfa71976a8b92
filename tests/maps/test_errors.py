import pytest

import streamer

ALSO = {"NotFoundError": FileNotFoundError, "InvalidInputError": ValueError}
OTHERS = ["CorruptDataError", "WrongKeyError", "LockedError", "NetworkError", "LimitError", "DecodeError"]


@pytest.mark.parametrize("name", [*ALSO, *OTHERS])
def test_every_error_is_ours_and_only_one_means_absent(name):
    kind = getattr(streamer, name)
    assert issubclass(kind, streamer.StreamerError) and issubclass(kind, ALSO.get(name, Exception))
    assert issubclass(kind, FileNotFoundError) == (name == "NotFoundError")
