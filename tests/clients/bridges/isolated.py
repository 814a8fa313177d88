"""A stand-in whose sockets, and whose gateway, live in a network namespace with loopback alone."""

import asyncio
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager

from aiohttp import web
from backends.hosted import IS_ROOT, UNSHARE, can_isolate

from support.herma import skip_or_fail

from .standin import StandIn

# A socket stays in the namespace where it was made, so this hands them out to the test's own process.
_SOCKET_MAKER = """
import fcntl, socket, struct
assert [name for _, name in socket.if_nameindex()] == ["lo"]
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
test = socket.socket(fileno=0)
while test.recv(1):
    with socket.socket() as made:
        socket.send_fds(test, [b"."], [made.fileno()])
"""


def utf16_length(text):
    return len(text.encode("utf-16-le")) // 2


class Isolated(StandIn):
    """A subclass has `routes()`, or its own `serve`. Its state belongs to the loop's thread: see `inside`."""

    def __init__(self):
        super().__init__()
        if not can_isolate():
            skip_or_fail("a network namespace cannot be made here")
        self._orders, theirs = socket.socketpair()
        with theirs:
            self._maker = subprocess.Popen([*UNSHARE, sys.executable, "-I", "-S", "-c", _SOCKET_MAKER], stdin=theirs)
        as_user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.launcher = [shutil.which("nsenter"), f"--target={self._maker.pid}", "--net", *as_user]
        listener = self.new_socket()
        listener.bind(("127.0.0.1", 0))
        self.address = "{}:{}".format(*listener.getsockname())
        self.url = f"http://{self.address}"
        self._calls = defaultdict(deque)
        self.stalled, self.was_held = set(), threading.Event()
        """The chats whose history is held back, and whether it has been asked for."""
        self.delays_events = False
        """While it is so, what is written is in the history, and its event is still on its way."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._stop = self.inside(self.serve(listener))

    def new_socket(self, *_):
        with self.lock:
            self._orders.send(b".")
            made = socket.socket(fileno=socket.recv_fds(self._orders, 1, 1)[1][0])
        made.setblocking(False)
        return made

    def inside(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def serve(self, listener):
        app = web.Application(client_max_size=2**27)
        app.add_routes(self.routes())
        runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner.cleanup

    def seconds_to_wait(self, what, calls, seconds):
        """Counts a call against a documented rate. It is 0 if the call is within that, give or take its journey."""
        times, now = self._calls[what], time.monotonic()
        while times and times[0] < now - 0.9 * seconds:
            times.popleft()
        if len(times) >= calls:
            self.violations.append(f"too fast: {what}")
            return times[0] + seconds - now
        times.append(now)
        return 0

    async def hold_back(self, is_held):
        while is_held():
            self.was_held.set()
            await asyncio.sleep(0.02)

    @contextmanager
    def stalling(self, chat):
        self.was_held.clear()
        self.stalled.add(chat)
        try:
            yield
        finally:
            self.stalled.remove(chat)

    def strike(self, request):
        """The next fault, for the subclass to word. Those that are alike on every HTTP API are raised here."""
        fault = self.next_fault()
        if fault == "drop":
            request.transport.abort()
        if fault in ("drop", "502"):
            raise web.HTTPBadGateway(text="<html>Bad Gateway</html>", content_type="text/html")
        return fault

    def show(self, shown):
        with self.lock:
            self.shown.append(shown)
        return shown

    def find(self, chat, message):
        return next((each for each in self.messages(chat) if each.id == message), None)

    def close(self):
        async def end():
            await self._stop()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self.inside(end())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._orders.close()
        self._maker.wait()
