"""A background job, as a client sees it."""

from rig.host import wait_until
from rig.server import Stream


class Job:
    def __init__(self, sandbox, command=None, **fields):
        reply = sandbox.request("POST", "/exec", {"command": command, "background": True, **fields})
        assert reply.status == 202, reply.body
        self.sandbox, self.id = sandbox, reply.json["id"]

    def request(self, method, below="", body=None):
        return self.sandbox.request(method, f"/jobs/{self.id}{below}", body)

    def output(self, query=""):
        return self.request("GET", f"/output?{query}").ok()

    def follow(self, query=""):
        path = f"{self.sandbox.path}/jobs/{self.id}/output?follow=true&{query}"
        return Stream(self.sandbox.client.send("GET", path))

    def result(self):
        wait_until(lambda: self.request("GET").ok()["status"] != "running", 60)
        return self.request("GET").ok()
