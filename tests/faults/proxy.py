"""A loopback TCP proxy that stands for the network between a runner and its server."""

import contextlib
import queue
import socket
import struct
import threading
import time


class Proxy:
    """`delay` is the seconds that data takes each way, so a round trip takes twice that."""

    def __init__(self, target_port, delay=0):
        self.target_port = target_port
        self._delay = delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._flowing = threading.Event()
        self._flowing.set()
        self._links = set()
        self._half_open = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def blackhole(self):
        """Nothing gets through, and neither end is told."""
        self._flowing.clear()

    def restore(self):
        """What was held up arrives late."""
        self._flowing.set()

    def reset(self):
        """Both ends lose every connection."""
        for link in list(self._links):
            for end in link:
                _abort(end)

    def reset_clients(self):
        """The clients lose their connections, and the server goes on waiting for them."""
        for link in list(self._links):
            self._half_open.add(link)
            _abort(link[0])

    def close(self):
        _abort(self._listener)
        self._listener.close()
        self.reset()
        self.restore()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        target = ("127.0.0.1", self.target_port)
        with client, contextlib.suppress(OSError), socket.create_connection(target) as server:
            link = (client, server)
            self._links.add(link)
            upstream = threading.Thread(target=self._pump, args=[link, client, server], daemon=True)
            upstream.start()
            self._pump(link, server, client)
            upstream.join()
            self._links.discard(link)
            self._half_open.discard(link)

    def _pump(self, link, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in _delayed(source, self._delay) if self._delay else _received(source):
                self._flowing.wait()
                if link not in self._half_open:
                    sink.sendall(data)
        self._flowing.wait()
        if link not in self._half_open:
            _abort(sink)


def _received(source):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            yield data


def _delayed(source, delay):
    """Packets travel side by side, as on a wire: their delays do not add up."""
    under_way = queue.SimpleQueue()

    def receive():
        for data in _received(source):
            under_way.put((time.monotonic() + delay, data))
        under_way.put(None)

    threading.Thread(target=receive, daemon=True).start()
    for arrival, data in iter(under_way.get, None):
        time.sleep(max(0, arrival - time.monotonic()))
        yield data


def _abort(end):
    with contextlib.suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        end.shutdown(socket.SHUT_RDWR)
