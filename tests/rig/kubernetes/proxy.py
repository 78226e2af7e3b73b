"""`proxy LISTENER HOST PORT`: takes every CONNECT to that one address, the API server's."""

import contextlib
import socket
import sys
import threading


def copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def serve(client, address):
    with client, socket.socket() as server:
        # Nothing follows the request until it is answered.
        with client.makefile("rb") as request:
            while request.readline().strip():
                pass
        if server.connect_ex(address):
            client.sendall(b"HTTP/1.1 502 connection refused\r\nContent-Length: 0\r\n\r\n")
            return
        for each in [client, server]:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        back = threading.Thread(target=copy, args=(server, client))
        back.start()
        copy(client, server)
        back.join()


listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    threading.Thread(
        target=serve, args=(listener.accept()[0], (sys.argv[2], int(sys.argv[3])))
    ).start()
