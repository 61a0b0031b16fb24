"""The gateway's table, senders, files and upstream connections, each by itself."""

import asyncio
import contextlib
import csv

import numpy as np
import pytest
import uvloop
import yarl
from hypothesis import given
from hypothesis import strategies as st

import queueing
from experiments.gateway import request_log, senders, state
from experiments.gateway.door import EARNED, UNTRUSTED, Door, Sender
from experiments.gateway.flags import GatewayConfig
from experiments.gateway.room import Ticket
from experiments.gateway.seats import Seats
from experiments.gateway.uploads import UploadError, Uploads
from experiments.gateway.upstream import Upstream

SECOND = 10**6
EARNING = queueing.policy("earned", capacity=64, earning=queueing.Earning(1000.0, 500.0, 30.0))


def strangers(count, seed=0):
    names = np.random.default_rng(seed).bytes(8 * count)
    return [Sender(names[8 * n : 8 * n + 8], False) for n in range(count)]


def door_with_regulars(regulars, identities):
    """Each has sent five offloads a second, for a calm ten seconds."""
    door = Door(EARNING, identities)
    for now_us in range(0, 10 * SECOND, SECOND // 5):
        for each in regulars:
            door.decide(now_us, each, 0, 0)
    return door


def test_a_table_holds_all_but_a_thousandth_of_the_identities_that_it_is_made_for():
    seats = Seats(50_000)
    for number, each in enumerate(strangers(50_000)):
        seats.claims[seats.of(each.identity)] = number
    assert 49_950 <= np.count_nonzero(seats.identities) <= 50_000


def test_no_number_of_new_identities_unseats_one_that_has_earned():
    regulars = strangers(10, seed=1)
    door = door_with_regulars(regulars, identities=40)
    ranks = {door.decide(10 * SECOND + 100 * n, x, 0, 0) for n, x in enumerate(strangers(20_000))}
    assert ranks == {UNTRUSTED}
    assert [door.decide(12 * SECOND, each, 0, 0) for each in regulars] == [EARNED] * 10


def test_savings_hold_each_rate_and_survive_a_smaller_table(tmp_path):
    regulars = strangers(10, seed=1)
    door = door_with_regulars(regulars, identities=1000)
    for now_us in (10 * SECOND, 11 * SECOND):
        for each in (*regulars, *strangers(200)):
            door.decide(now_us, each, 0, 0)
    folder = state.StateFolder(tmp_path)
    folder.save(door.accounts.savings())
    saved = folder.load()
    # Ten slots of five offloads and one of one, or that one alone, under weights that fade in 30 s.
    last = -np.expm1(-1 / 30) / -np.expm1(-11 / 30)
    expected = [last] * 200 + [5 - 4 * last] * 10
    assert np.sort(saved.usage_per_s) / saved.known == pytest.approx(expected, rel=1e-4)
    smaller = Door(EARNING, 20)
    smaller.accounts.restore(saved)
    assert [smaller.decide(0, each, 0, 0) for each in regulars] == [EARNED] * 10


def test_damaged_accounts_are_refused_and_kept(tmp_path):
    (file := tmp_path / state.FILE_NAME).write_bytes(b"not what was saved")
    with pytest.raises(ValueError, match="cannot read the accounts"):
        state.StateFolder(tmp_path)
    assert file.read_bytes() == b"not what was saved"


def identity(host, name=None, **flags):
    config = GatewayConfig(source_header="X-Forwarded-For", **flags)
    headers = {b"x-forwarded-for": name} if name else {}
    return senders.Identifier(senders.Credentials.of(config), b"salt").of(host, headers).identity


def test_an_identity_is_what_its_client_cannot_choose():
    assert identity("2001:db8::1") == identity("2001:db8::2") != identity("2001:db8:0:1::1")
    assert identity("::ffff:192.0.2.1") == identity("192.0.2.1") != identity("192.0.2.2")
    assert identity("192.0.2.1", b"a") == identity("192.0.2.2", b"a") != identity("192.0.2.1")
    behind = {"trusted_proxies": "10.0.0.0/8"}
    assert identity("10.0.0.1", b"forged, a", **behind) == identity("10.0.0.2", b"a", **behind)
    assert identity("192.0.2.1", b"a", **behind) == identity("192.0.2.1", **behind)


def test_keys_are_read_as_editors_save_them_and_never_shown(tmp_path):
    keys, file = ["a" * 16, "b-._~+/" * 3 + "=="], tmp_path / "keys"
    file.write_bytes(f"\ufeff# Ours\r\n {keys[0]} # Lab\r\n\r\n{keys[1]}\r\n{keys[0]}".encode())
    assert senders.read_keys(file) == keys
    for text in ("secret", f"secret,{keys[0]}", f"Bearer secret{keys[0]}"):
        file.write_text(f"{keys[0]}\n{text}")
        with pytest.raises(ValueError, match="line 2 of") as caught:
            senders.read_keys(file)
        assert "secret" not in str(caught.value)


@given(st.lists(st.integers(0, 12), max_size=40))
def test_the_log_keeps_its_newest_rows_within_its_size(tmp_path_factory, flushes):
    folder, count = tmp_path_factory.mktemp("log"), 0
    log = request_log.RequestLog(folder, most_mb=0.004)
    for rows in flushes:
        for _ in range(rows):
            log.add(Ticket((count := count + 1) * SECOND, strangers(1)[0]), "refused", 0, None)
        log.flush()
    texts = [file.read_text() for file in sorted(folder.iterdir())]
    times = [float(row["time_s"]) for text in texts for row in csv.DictReader(text.splitlines())]
    assert sum(map(len, texts)) <= 4000 and len(times) >= min(count, 15)
    assert times == list(range(count - len(times) + 1, count + 1))


def test_stalled_uploads_lose_their_memory_the_untrusted_first():
    async def upload(uploads, trusted, resumed):
        parts = [{"type": "http.request", "body": bytes(100), "more_body": True}]

        async def receive():
            return parts.pop() if parts else await resumed

        with contextlib.suppress(UploadError):
            return len(await uploads.read(receive, trusted))

    async def twenty():
        uploads, resumed = Uploads(100, 60), asyncio.Future()
        tasks = [
            asyncio.create_task(upload(uploads, n < 2, asyncio.shield(resumed))) for n in range(20)
        ]
        await asyncio.wait(tasks[2:6])
        resumed.set_result({"type": "http.request"})
        return await asyncio.gather(*tasks)

    assert uvloop.run(twenty()) == [100] * 2 + [None] * 4 + [100] * 14


def replies(answer, method=b"POST", closes=False):
    """Two replies from a server that always gives `answer`, and the connections that it took."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(answer)
                if closes:
                    break
        writer.close()

    async def ask():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            upstream = Upstream(yarl.URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"))
            with contextlib.closing(upstream):
                return [await upstream.ask(method + b" / HTTP/1.1\r\n\r\n", 60) for _ in range(2)]

    return [(each.status, each.body) for each in uvloop.run(ask())], len(connections)


OK, AB = b"HTTP/1.1 200 OK\r\n", b"Content-Length: 2\r\n\r\nab"


@pytest.mark.parametrize(
    ("answer", "options", "reply", "connections"),
    [  # The ways to end an answer, in RFC 9112, section 6.3.
        (OK + AB, {}, (200, b"ab"), 1),
        (OK + b"Connection: close\r\n" + AB, {}, (200, b"ab"), 2),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX: 1\r\n\r\n", {}, (200, b"a"), 1),
        (OK + b"\r\nab", {"closes": True}, (200, b"ab"), 2),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + AB, {}, (200, b"ab"), 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", {}, (204, b""), 1),
        (OK + AB[:-2], {"method": b"HEAD"}, (200, b""), 2),
        (OK + AB + OK + AB[:-1], {}, (200, b"ab"), 2),
    ],
)
def test_an_upstreams_answer_is_read_to_its_end(answer, options, reply, connections):
    assert replies(answer, **options) == ([reply] * 2, connections)


@pytest.mark.parametrize(
    "answer", [b"", b"SSH-2.0\r\n", OK + AB[:-1], OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na"]
)
def test_a_broken_answer_is_never_passed_on(answer):
    with pytest.raises(ConnectionError):
        replies(answer, closes=True)
