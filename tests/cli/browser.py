"""Drives headless Chromium on local files, through a pipe, with real mouse and key events."""

import base64
import json
import os
import shutil
import subprocess
import tempfile

CHROMIUM = shutil.which("chromium")


class Browser:
    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--no-proxy-server",
            "--remote-debugging-pipe",
            f"--user-data-dir={self.profile.name}",
            "about:blank",
        ]
        # It takes commands on descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", str(CHROMIUM), *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.unread = b""
        self.sent = 0
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = {"sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def close(self):
        self.process.communicate(b'{"id": 0, "method": "Browser.close"}\0')
        self.profile.cleanup()

    def receive(self):
        assert self.process.stdout
        while b"\0" not in self.unread:
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            if not chunk:
                raise RuntimeError("Chromium has exited")
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        assert self.process.stdin
        self.sent += 1
        self.process.stdin.write(
            json.dumps({"id": self.sent, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.sent:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, width=1280, height=900, theme="light", script=True, scale=1):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=scale, mobile=False
        )
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])
        self.call("Emulation.setScriptExecutionDisabled", value=not script)
        self.events = []
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def complaints(self):
        """Exceptions, console errors and dialogs since the page was opened."""
        return (
            self.seen("Runtime.exceptionThrown")
            + self.seen("Log.entryAdded")
            + self.seen("Page.javascriptDialogOpening")
        )

    def requests(self):
        return [params["request"]["url"] for params in self.seen("Network.requestWillBeSent")]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(answer["result"].get("description"))
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for every `it` that matches and is shown."""
        matches = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{matches}.filter(it => it.checkVisibility()).map(it => {expression})")

    def texts(self, selector):
        return self.each(selector, "it.textContent.trim()")

    def point(self, selector, across=0.5):
        self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].find(it => it.checkVisibility())"
            ".scrollIntoView({block: 'nearest'})"
        )
        box = self.each(selector, "it.getBoundingClientRect().toJSON()")[0]
        return {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}

    def mouse(self, kind, point, **params):
        self.call("Input.dispatchMouseEvent", type=kind, **point, **params)

    def drag(self, selector, start, end):
        """From one share of the element's width to another."""
        first, last = self.point(selector, start), self.point(selector, end)
        self.mouse("mousePressed", first, button="left", buttons=1, clickCount=1)
        self.mouse("mouseMoved", last, button="left", buttons=1)
        self.mouse("mouseReleased", last, button="left", clickCount=1)

    def click(self, selector, across=0.5):
        self.drag(selector, across, across)

    def press(self, *keys):
        for key in keys:
            codes: dict = {"Tab": {"windowsVirtualKeyCode": 9}, "Enter": {"windowsVirtualKeyCode": 13, "text": "\r"}}
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, **codes.get(key, {}))
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
