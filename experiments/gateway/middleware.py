"""Admission control as ASGI middleware. `offgate serve` is this, before a proxy."""

import asyncio
import math
from typing import Any, NamedTuple

from experiments import command
from experiments.common.flags import check_bounds
from experiments.gateway import asgi, metrics
from experiments.gateway.asgi import App, Message, Receive, Scope, Send
from experiments.gateway.door import Door, Sender
from experiments.gateway.enforced import Enforced
from experiments.gateway.flags import GatewayConfig
from experiments.gateway.records import Recorder
from experiments.gateway.room import Room, Ticket
from experiments.gateway.senders import Credentials, Identifier, is_loopback
from experiments.gateway.uploads import UploadError, Uploads

_STATUSES = {"refused": 429, "expired": 503, "abandoned": 503}
_FORWARDED = {b"forwarded", b"via", b"x-forwarded-for", b"x-real-ip"}  # By a proxy, for anyone.


class _Errand(NamedTuple):
    scope: Scope
    body: bytes
    answer: asyncio.Future  # The application's messages, or none if it is never asked.


class Gateway:
    """Lets requests reach the ASGI application `app` only as an admission policy allows.

    Its options are the flags of `offgate serve`, as in `Gateway(app, plan="plan.toml")`. A body is
    read whole before its request takes a place, and an answer before it is sent, so a slow client
    never holds a server.
    """

    def __init__(self, app: App, **options: Any) -> None:
        config = command.with_its_files(GatewayConfig(**options), "serve")
        check_bounds(config)
        self._app, self.enforced, credentials = app, Enforced.of(config), Credentials.of(config)
        policy, batches = self.enforced.policy, (config.max_batch, config.batch_wait_ms)
        door = Door(policy, config.max_identities)
        self._room = Room(policy, door, self._decided, config.servers, *batches)
        self.recorder = Recorder(config, self.enforced, door, self._room)
        self._identifier = Identifier(credentials, self.recorder.state.salt)
        self._uploads = Uploads(round(config.max_body_mb * 1e6), config.client_timeout_s)
        self._metrics_path = config.metrics_path
        self._exempt = set(filter(None, map(str.strip, (config.exempt_paths or "").split(","))))
        self._services: set[asyncio.Task] = set()  # The loop keeps no task alive.
        self._alarm: tuple[int, asyncio.TimerHandle] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, lambda: self._closing_at_shutdown(receive), send)
        headers, host = dict(scope["headers"]), (scope.get("client") or ("",))[0]
        sender = self._identifier.of(host, headers)
        if scope["method"] in ("GET", "HEAD"):
            if scope["path"] in self._exempt:
                return await self._app(scope, receive, send)
            if scope["path"] == self._metrics_path:
                is_local = is_loopback(host) and _FORWARDED.isdisjoint(headers)
                return await self._send_metrics(sender.trusted or is_local, send)
        try:
            self._uploads.check_length(headers.get(b"content-length", b""))
            if self._room.turns_away(Ticket(self.recorder.now_us(), sender)):
                return await asgi.decline(send, _STATUSES["refused"], "refused")
            body = await self._uploads.read(receive, sender.trusted)
        except UploadError as error:
            self.recorder.metrics.counts[sender.trusted, error.outcome] += 1
            return await asgi.decline(send, error.status, error.outcome)
        outcome, messages = await self._in_turn(sender, scope, body, receive)
        if outcome != "served":
            return await asgi.decline(send, _STATUSES[outcome], outcome)
        for message in messages:
            await send(message)

    async def _closing_at_shutdown(self, receive: Receive) -> Message:
        if (message := await receive())["type"] == "lifespan.shutdown":
            for task in self._services:
                task.cancel()
            await asyncio.gather(*self._services, return_exceptions=True)
            self.recorder.close()
        return message

    async def _send_metrics(self, allowed: bool, send: Send) -> None:
        if not allowed:
            return await asgi.decline(send, 403, "forbidden")
        page = self.recorder.metrics_page()
        await asgi.answer(send, 200, page, [(b"content-type", metrics.CONTENT_TYPE)])

    async def _in_turn(
        self, sender: Sender, scope: Scope, body: bytes, receive: Receive
    ) -> tuple[str, list[Message]]:
        """Offers a whole request, and waits for its outcome and the application's answer."""
        answer = asyncio.get_running_loop().create_future()
        ticket = Ticket(self.recorder.now_us(), sender, _Errand(scope, body, answer))
        self._room.offer(ticket)
        self._set_alarm()
        if ticket.outcome is not None:
            return ticket.outcome, await answer
        # After a whole body, the only message left is that the client has gone.
        gone = asyncio.ensure_future(receive())
        gone.add_done_callback(lambda _: self._room.withdraw(ticket, self.recorder.now_us()))
        try:
            messages = await answer
        finally:
            gone.cancel()
        return str(ticket.outcome), messages

    def _decided(self, ticket: Ticket) -> None:
        errand, ticket.errand = ticket.errand, None  # An expired ticket must not keep its body.
        if ticket.outcome == "served":
            task = asyncio.create_task(self._serve(ticket, errand))
            self._services.add(task)
            task.add_done_callback(self._services.discard)
            return
        self.recorder.record(ticket, str(ticket.outcome))
        if errand and not errand.answer.done():
            errand.answer.set_result([])

    async def _serve(self, ticket: Ticket, errand: _Errand) -> None:
        """Runs the application, which holds the server until it returns, client or no client."""
        unread: list[Message] = [{"type": "http.request", "body": errand.body}]
        messages: list[Message] = []
        is_answered = asyncio.Event()

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await is_answered.wait()
            return {"type": "http.disconnect"}

        def end(served: bool, error: Exception | None = None) -> None:
            is_answered.set()
            answered_us = self.recorder.now_us() if served else None
            self.recorder.record(ticket, "served" if served else "failed", answered_us)
            if not errand.answer.done():
                errand.answer.set_exception(error) if error else errand.answer.set_result(messages)

        async def send(message: Message) -> None:
            messages.append(message)
            if message["type"] != "http.response.start" and not message.get("more_body"):
                end(served=messages[0]["status"] < 500)

        try:
            await self._app({**errand.scope, asgi.SERVER: ticket.server}, receive, send)
        except Exception as error:
            if is_answered.is_set():
                raise
            end(served=False, error=error)
        finally:
            if not is_answered.is_set():
                end(served=False)
            self._room.finish(ticket, self.recorder.now_us())
            self._set_alarm()

    def _set_alarm(self) -> None:
        """Wakes the room for its next expiry or short batch, unless an alarm comes before that."""
        due_us = self._room.next_due_us
        if due_us is None or (self._alarm and self._alarm[0] <= due_us):
            return
        if self._alarm:
            self._alarm[1].cancel()
        delay_ms = math.ceil((due_us - self.recorder.now_us()) / 1000)  # The loop's own step.
        self._alarm = due_us, asyncio.get_running_loop().call_later(delay_ms / 1000, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._room.advance(self.recorder.now_us())
        self._set_alarm()
