"""Sockets that belong to other accounts of this machine."""

import os
import socket

from rig.server import Client

OTHER, THIRD = 32101, 32102


def socket_of(uid, family=socket.AF_INET, kind=socket.SOCK_STREAM):
    os.seteuid(uid)
    try:
        made = socket.socket(family, kind)
    finally:
        os.seteuid(0)
    made.settimeout(60)
    return made


class ClientAs(Client):
    def __init__(self, server, uid, key=None):
        super().__init__(server.url, key)
        self.uid = uid

    def connect(self):
        connection = super().connect()
        os.seteuid(self.uid)
        try:
            connection.connect()
        finally:
            os.seteuid(0)
        return connection


def fetch_as(uid, port):
    """What a web server there says, or nothing if the connection is reset."""
    with socket_of(uid) as connection:
        try:
            connection.connect(("127.0.0.1", port))
            connection.sendall(b"GET /secret HTTP/1.0\r\n\r\n")
            return connection.makefile("rb").read().rpartition(b"\r\n")[2]
        except ConnectionError:
            return b""
