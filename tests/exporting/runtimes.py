"""Runs an exported program in each place where it can run. Each takes lists of arrays, one for each call."""

import base64
import contextlib
import functools
import http.server
import json
import os
import shutil
import subprocess
import threading

import numpy as np
import pytest
from rgtensor import Program, Tensor

from tests import ROOT
from tests.checks import import_optional, outputs


def in_python(program, calls):
    def given(array, port):
        return int(array) if port.dtype is None else Tensor(array)

    return [[y.numpy() for y in outputs(program(*map(given, call, program.inputs)))] for call in calls]


def after_a_round_trip(program, calls, folder, device="CPU"):
    program.save(folder / "program.safetensors")
    return in_python(Program.load(folder / "program.safetensors", device), calls)


class Rust:
    """A debug build, in which arithmetic that overflows panics."""

    def __init__(self):
        command = ["cargo", "build", "--quiet", "--features", "wgpu", "--example", "run_programs"]
        built = subprocess.run([*command, "--message-format", "json"], cwd=ROOT, stdout=-1, check=True)
        self.path = next(filter(None, (json.loads(line).get("executable") for line in built.stdout.splitlines())))
        self.process = None

    def close(self):
        if self.process:
            self.process.communicate()
        self.process = None

    def run_file(self, path, calls, device="CPU"):
        self.process = self.process or subprocess.Popen([self.path], stdin=-1, stdout=-1, text=True)
        arrays = [[(x.dtype.name, x.shape, list(x.tobytes())) for x in map(np.asarray, call)] for call in calls]
        print(json.dumps([str(path), device, arrays]), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            self.close()
            raise AssertionError("the Rust program died")
        if "Err" in (answer := json.loads(line)):
            raise ValueError(answer["Err"])
        return [[np.frombuffer(bytes(data), kind).reshape(shape) for kind, shape, data in ys] for ys in answer["Ok"]]

    def __call__(self, program, calls, folder, device="CPU"):
        program.save(folder / "program.safetensors")
        return self.run_file(folder / "program.safetensors", calls, device)


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def end_headers(self):
        # A test may rewrite a file within the second that its date tells.
        self.send_header("Cache-Control", "no-store")
        super().end_headers()


_RUN = """async ([folder, calls]) => {
  window.device ??= await (await navigator.gpu.requestAdapter()).requestDevice();
  const program = await (await import(`${folder}rgtensor.js`)).load(folder, { device });
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer;
  const given = ([kind, shape, text]) => ({ data: new window[kind](bytes(text)), shape });
  const text = (data) => btoa(Array.from(new Uint8Array(data.buffer), (byte) => String.fromCharCode(byte)).join(""));
  try {
    const results = await Promise.all(calls.map((inputs) => program.run(...inputs.map(given))));
    return results.map((outputs) => outputs.map(({ data, shape, dtype }) => [dtype, shape, text(data)]));
  } finally {
    await program.dispose();
  }
}"""


def _crossing(dtype):
    return np.dtype("float32" if np.dtype(dtype).name in ("float16", "bfloat16") else dtype)


def _for_javascript(array):
    array = np.asarray(array, _crossing(array.dtype))
    name = "uint8" if array.dtype == bool else array.real.dtype.name
    return (
        f"{'Big' * name.endswith('int64')}{name.title()}Array",
        array.shape,
        base64.b64encode(array.tobytes()).decode(),
    )


class Chromium:
    def __init__(self, browser, root, port):
        self.browser, self.root, self.port = browser, root, port
        self.page = self.open(root)

    def url(self, folder):
        return f"http://localhost:{self.port}/{folder.relative_to(self.root).as_posix()}/"

    def open(self, folder, script="", **options):
        page = self.browser.new_page(**options)
        page.add_init_script(script)
        page.goto(self.url(folder))
        return page

    def __call__(self, program, calls, folder):
        program.save_for_web(folder)
        given = [[_for_javascript(np.asarray(x)) for x in call] for call in calls]
        return [
            [
                np.frombuffer(base64.b64decode(text), _crossing(kind)).astype(kind).reshape(shape)
                for kind, shape, text in ys
            ]
            for ys in self.page.evaluate(_RUN, [self.url(folder), given])
        ]


@contextlib.contextmanager
def chromium(root):
    """With a server, on this machine alone, for the folders under the root."""
    playwright = import_optional("playwright.sync_api")
    if not (path := shutil.which("chromium")) and not os.environ.get("REQUIRE_PLAYWRIGHT"):
        pytest.skip("Chromium is not installed")
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=root)) as server,
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=["--enable-unsafe-webgpu"]) as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Chromium(browser, root, server.server_port)
        finally:
            server.shutdown()
