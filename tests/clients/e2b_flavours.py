"""Fixtures that run one test's text against the sync SDK, and against the async one."""

import asyncio
import inspect
import threading
import time
from importlib.metadata import version

import e2b_code_interpreter
import pytest

IS_NEW = version("e2b") != "2.45.1"
LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()

new_only = pytest.mark.skipif(not IS_NEW, reason="the older SDK lacks it")


async def settle(function, args, options):
    result = function(*args, **options)
    return await result if inspect.isawaitable(result) else result


def wrap(value):
    if isinstance(value, list):
        return [wrap(each) for each in value]
    is_ours = "sandbox_async" in type(value).__module__ or "Async" in type(value).__name__
    return Awaited(value) if is_ours or inspect.isroutine(value) else value


class Awaited:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return wrap(getattr(self.target, name))

    def __call__(self, *args, **options):
        call = asyncio.run_coroutine_threadsafe(settle(self.target, args, options), LOOP)
        return wrap(call.result(120))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def pages_of(paginator):
    return [paginator.next_items() for _ in iter(lambda: paginator.has_next, False)]


@pytest.fixture(params=["sync", "async"])
def is_async(request):
    return request.param == "async"


@pytest.fixture
def sdk(is_async):
    """The interpreter's class has all that the plain one has."""
    made = Awaited(e2b_code_interpreter.AsyncSandbox) if is_async else e2b_code_interpreter.Sandbox
    yield made
    for page in pages_of(made.list()):
        for each in page:
            made.kill(each.sandbox_id)


@pytest.fixture
def box(sdk):
    return sdk.create()
