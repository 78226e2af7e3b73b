"""Requests, and their timing."""

import json
import socket
import statistics
import sys
import time

SUCCESS = b'"status":"exited","exit_code":0'


def timed(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def percentiles(times):
    """p50 and p99."""
    return statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[98]


def http_call(server, path, fields, expected):
    """One kept-alive connection, and so little Python that the client is not what is measured."""
    host, port = server.url.removeprefix("http://").split(":")
    connection = socket.create_connection((host, int(port)))
    body = json.dumps(fields)
    head = f"POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}"
    if server.key:
        head += f"\r\nAuthorization: Bearer {server.key}"
    request = f"{head}\r\n\r\n{body}".encode()

    def job():
        connection.sendall(request)
        reply = b""
        while not reply.endswith(b"}\n"):
            reply += connection.recv(65536) or sys.exit("the server hung up")
        assert expected in reply, reply

    return job


def http_job(server, sandbox, fields):
    return http_call(server, f"{sandbox.path}/exec", fields, SUCCESS)
