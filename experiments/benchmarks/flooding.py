"""A flood on loopback that costs its sender far less than a whole HTTP client would."""

import asyncio
import time
from typing import Any

import uvloop

from experiments.gateway.flags import SOURCE_HEADER
from experiments.gateway.practice import BODY

_CONNECTIONS = 256
_HEAD = f"POST / HTTP/1.1\r\nhost: x\r\ncontent-length: {len(BODY)}\r\n{SOURCE_HEADER}: ".encode()


def flood(port: int, per_s: float, seconds: float, most: int) -> dict[str, float]:
    """Sends up to `per_s` requests a second for so many `seconds`, or `most` in all.

    Each is from a new identity. A connection carries one at a time, so a slow server gets fewer.
    """
    statuses: list[bytes] = []
    idle: list[Any] = []

    class Client(asyncio.Protocol):
        def connection_made(self, transport: Any) -> None:
            self.transport = transport
            idle.append(transport)

        def data_received(self, data: bytes) -> None:
            if data.startswith(b"HTTP/1.1 "):
                statuses.append(data[9:12])
            if not data.endswith(b"\r\n\r\n"):  # The short body has come too.
                idle.append(self.transport)

    async def send() -> float:
        for _ in range(_CONNECTIONS):
            await asyncio.get_running_loop().create_connection(Client, "127.0.0.1", port)
        began, sent = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - began) < seconds and sent < most:
            turn = idle[: min(int(elapsed_s * per_s), most) - sent]
            del idle[: len(turn)]
            for transport in turn:
                transport.write(b"%b%d\r\n\r\n%b" % (_HEAD, sent := sent + 1, BODY))
            await asyncio.sleep(0.001)
        for transport in idle:
            transport.close()
        return elapsed_s

    elapsed_s = uvloop.run(send())
    refused = statuses.count(b"429") + statuses.count(b"503")
    return {"answered": len(statuses), "refused_per_s": refused / elapsed_s}
