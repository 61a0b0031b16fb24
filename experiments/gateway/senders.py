"""Who sent a request, and whether it is trusted. A client's own word never makes it so."""

import functools
import hashlib
import ipaddress
import re
from pathlib import Path
from typing import NamedTuple

from experiments.gateway.door import Sender
from experiments.gateway.flags import GatewayConfig
from experiments.gateway.seats import IDENTITY_BYTES

TRUST_HEADER, FLAG_HEADER = b"offgate-trusted", b"offgate-flagged"
_SHORTEST_KEY, _MOST_KEY_BYTES = 16, 2**27
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # A header's name, in RFC 9110.
_BEARER = re.compile(r"[\w.~+/-]+=*", re.ASCII)  # In RFC 6750.
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def read_keys(path: Path) -> list[str]:
    """The keys in a --trusted_keys file. Empty lines, and what follows a `#`, are left out."""
    if not path.is_file() or path.stat().st_size > _MOST_KEY_BYTES:
        raise ValueError(f"--trusted_keys must be a text file of up to 128 MiB, and {path} is not")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    keys = {number: line.partition("#")[0].strip() for number, line in enumerate(lines, 1)}
    for number, key in keys.items():
        if key and (len(key) < _SHORTEST_KEY or not _BEARER.fullmatch(key)):
            raise ValueError(  # The line itself is a secret.
                f"line {number} of {path} must be one key in UTF-8, of at least {_SHORTEST_KEY} "
                "letters, digits or -._~+/"
            )
    if not any(keys.values()):
        raise ValueError(f"{path} holds no key")
    return list(dict.fromkeys(filter(None, keys.values())))


def header_name(text: str) -> str:
    """--source_header, checked and in lower case."""
    if not _TOKEN.fullmatch(text):
        raise ValueError(f"--source_header must be a name such as X-Device-Id, but is {text!r}")
    return text.lower()


class Credentials(NamedTuple):
    """What a gateway goes by: the header that names an identity, and whom it trusts."""

    header: bytes
    keys: list[str]
    proxies: list[ipaddress.IPv4Network | ipaddress.IPv6Network]

    @staticmethod
    def of(config: GatewayConfig) -> "Credentials":
        """From the flags, which it checks."""
        try:
            listed = filter(None, map(str.strip, (config.trusted_proxies or "").split(",")))
            proxies = [ipaddress.ip_network(each) for each in listed]
        except ValueError as error:
            raise ValueError(f"--trusted_proxies: {error}") from None
        header = header_name(config.source_header) if config.source_header else ""
        keys = [] if config.trusted_keys is None else read_keys(Path(config.trusted_keys))
        return Credentials(header.encode(), keys, proxies)


class Identifier:
    """Tells each request's Sender. Identities are hashed with `salt`, so none is ever stored."""

    def __init__(self, credentials: Credentials, salt: bytes) -> None:
        self._hash = hashlib.blake2b(key=salt, digest_size=2 * IDENTITY_BYTES)
        self._header, keys, self._proxies = credentials
        self._keys = {self._hashed(b"key ", key.encode()) for key in keys}
        self._peer = functools.lru_cache(4096)(self._peer_of)

    def of(self, host: str, headers: dict[bytes, bytes]) -> Sender:
        """The sender of a request from the address `host`, with each header's last value."""
        flagged = headers.get(FLAG_HEADER) == b"1"
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        # Hashes are compared, so the time that this takes says nothing about a key.
        if (
            scheme.lower() == b"bearer"
            and (found := self._hashed(b"key ", key.strip())) in self._keys
        ):
            return Sender(found[:IDENTITY_BYTES], True, flagged)
        network, is_proxy = self._peer(host)
        trusted = is_proxy and headers.get(TRUST_HEADER) == b"1"
        name = b""
        if self._header and (is_proxy or not self._proxies):
            # Of a list such as X-Forwarded-For, only the last entry is not the client's own.
            name = headers.get(self._header, b"").rpartition(b",")[2].strip()
        kind = b"trusted " * trusted + (b"name " if name else b"peer ")
        return Sender(self._hashed(kind, name or network)[:IDENTITY_BYTES], trusted, flagged)

    def _hashed(self, kind: bytes, text: bytes) -> bytes:
        """Each `kind` has hashes of its own, so that no header can name a key or an address."""
        digest = self._hash.copy()
        digest.update(kind + text)
        return digest.digest()

    def _peer_of(self, host: str) -> tuple[bytes, bool]:
        """What identifies a peer, and whether it is a proxy. One IPv6 user has a whole /64."""
        if (address := address_of(host)) is None:
            return host.encode(), False
        return address.packed[:8], any(address in network for network in self._proxies)


def address_of(host: str) -> Address | None:
    """The address that `host` spells, with IPv4 within IPv6 unwrapped. A name has none."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    """Whether `host` can only be this machine."""
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"
