"""Chromium, driven over a pipe by its DevTools protocol. It can reach no host."""

import base64
import io
import itertools
import json
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import numpy as np
from PIL import Image

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = (
    "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--remote-debugging-pipe",
    "--disable-background-networking", "--disable-component-update", "--disable-extensions", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1200,900", "--no-first-run",
)  # fmt: skip
_PATIENCE_SECONDS = 120


@contextmanager
def chromium():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It reads commands from descriptor 3, and answers on 4.
        command = "sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", CHROMIUM, *_FLAGS, f"--user-data-dir={profile}"
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as own:
            try:
                yield Tab(own)
            finally:
                own.terminate()


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._unread, self._session, self._events = (
            process,
            itertools.count(1),
            b"",
            {},
            [],
        )
        target = self.ask("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.ask("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.ask(f"{domain}.enable")

    def ask(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._next()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0], "Chromium does not answer."
            self._unread += (more := os.read(self._process.stdout.fileno(), 2**20))
            assert more, "Chromium has ended."
        text, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self._events.append(message)
        return message

    def open(self, path, *, scripts=True):
        self.ask("Emulation.setScriptExecutionDisabled", value=not scripts)
        self._events.clear()
        self.ask("Page.navigate", url=path.absolute().as_uri())
        while not self._seen("Page.loadEventFired"):
            self._next()
        for _ in range(600 * scripts):
            if self.complaints or self.value("!document.querySelector('.viewer:not(.ready)')"):
                break
            self.value("new Promise((done) => setTimeout(done, 50))")

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event["method"] in methods]

    @property
    def complaints(self):
        """All that reached the console, and each exception."""
        return self._seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    @property
    def requests(self):
        addresses = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return [address for address in addresses if not address.startswith("data:")]

    def value(self, expression):
        answer = self.ask("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def of(self, selector, expression):
        """Once the page is drawn, with `it` for the first element that matches."""
        find = f"[document.querySelector({json.dumps(selector)})]"
        return self.value(f"new Promise(requestAnimationFrame).then(() => {find}.map((it) => {expression})[0])")

    def shown(self, selector):
        """How many of them take room on the page. This works without scripts too."""
        return self.value(
            f"[...document.querySelectorAll({json.dumps(selector)})].filter((it) => it.offsetHeight).length"
        )

    def canvas(self, selector):
        png = base64.b64decode(self.of(selector, "it.toDataURL()").partition(",")[2])
        return np.array(Image.open(io.BytesIO(png)).convert("RGB"), int)

    def _place(self, selector, across, down):
        box = self.of(selector, "(it.scrollIntoView({block: 'nearest'}), it.getBoundingClientRect().toJSON())")
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def click(self, selector, across=0.5, down=0.5):
        place = self._place(selector, across, down)
        for kind, buttons in (("mousePressed", 1), ("mouseReleased", 0)):
            self.ask("Input.dispatchMouseEvent", type=kind, button="left", buttons=buttons, clickCount=1, **place)

    def wheel(self, selector, notches):
        """Away from the user, if positive."""
        place = self._place(selector, 0.5, 0.5)
        for _ in range(abs(notches)):
            self.ask(
                "Input.dispatchMouseEvent", type="mouseWheel", deltaX=0, deltaY=-120 * int(np.sign(notches)), **place
            )

    def press(self, selector, key):
        code = {"PageUp": 33, "PageDown": 34, "End": 35, "Home": 36, "ArrowUp": 38, "ArrowDown": 40}[key]
        self.of(selector, "it.focus()")
        for kind in ("rawKeyDown", "keyUp"):
            self.ask("Input.dispatchKeyEvent", type=kind, key=key, code=key, windowsVirtualKeyCode=code)

    def choose(self, selector, value):
        self.of(selector, f"(it.value = {json.dumps(value)}, it.dispatchEvent(new Event('input', {{bubbles: true}})))")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.ask("Page.captureScreenshot")["data"]))

    def print(self, path, inches):
        """With the browser's own header and footer asked for, as its dialog does by default."""
        paper = {"paperWidth": inches[0], "paperHeight": inches[1], "displayHeaderFooter": True}
        path.write_bytes(base64.b64decode(self.ask("Page.printToPDF", **paper)["data"]))
