"""A TCP relay on loopback, in front of a test's own server, that the test can shut."""

import contextlib
import select
import socket
import socketserver
import threading

_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Valve(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.port = ("127.0.0.1", upstream_port), self.server_address[1]
        self.fault, self.only = None, b""
        self.opened = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextlib.contextmanager
    def shut(self, fault, only=b""):
        """What clients send meets "drop", "hang" or "503", if it starts with `only`.

        Gives an event that is set once something has.
        """
        self.opened.clear()
        self.met = threading.Event()
        self.only, self.fault = only, fault
        try:
            yield self.met
        finally:
            self.fault = None
            self.opened.set()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        valve, client = self.server, self.request
        with contextlib.suppress(OSError), socket.create_connection(valve.upstream) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is client and (fault := valve.fault) and data.startswith(valve.only):
                    valve.met.set()
                    if fault == "503":
                        client.sendall(_BUSY)
                    if fault != "hang":
                        return
                    valve.opened.wait()
                (server if source is client else client).sendall(data)
