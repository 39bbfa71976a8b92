"""A pack's optional encryption: AES-SIV, which needs no nonce, so that the same input gives the same pack."""

import hmac

from streamer.errors import CorruptDataError, InvalidInputError, WrongKeyError

KEY_BYTES = 32
NO_KEY_CHECK = bytes(16)


class Cipher:
    """With no key, it changes nothing. A `purpose` keeps one kind of piece from being passed off as another."""

    def __init__(self, key: bytes | None) -> None:
        self.key_check, self.overhead_bytes, self._siv = NO_KEY_CHECK, 0, None
        if key is not None:
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV

            self._siv = AESSIV(hmac.digest(key, b"world-streamer pack key", "sha512"))
            self.key_check, self.overhead_bytes = hmac.digest(key, b"world-streamer key check", "sha256")[:16], 16

    def encrypt(self, data: bytes, purpose: bytes) -> bytes:
        return data if self._siv is None else self._siv.encrypt(data, [purpose])

    def decrypt(self, data: bytes, purpose: bytes, what: str) -> bytes:
        if self._siv is None:
            return data
        from cryptography.exceptions import InvalidTag

        try:
            return self._siv.decrypt(data, [purpose])
        except (InvalidTag, ValueError):
            raise CorruptDataError(f"{what} is damaged or was tampered with: it fails authentication") from None


def checked_key(key: bytes | None) -> bytes | None:
    if key is not None and not (isinstance(key, bytes | bytearray | memoryview) and len(bytes(key)) == KEY_BYTES):
        raise InvalidInputError(f"encryption_key must be {KEY_BYTES} bytes, such as secrets.token_bytes({KEY_BYTES})")
    return None if key is None else bytes(key)


def for_pack(key_check: bytes, key: bytes | None, name: str) -> Cipher:
    """A wrong key and damage fail authentication alike, so the header says which key is right."""
    if key_check == NO_KEY_CHECK:
        return Cipher(None)
    if key is None:
        raise WrongKeyError(f"{name} is encrypted; give its key as encryption_key, or with --key-file")
    cipher = Cipher(key)
    if cipher.key_check != key_check:
        raise WrongKeyError(f"{name} was encrypted with another key")
    return cipher
