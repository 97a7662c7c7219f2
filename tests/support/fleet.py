"""The installed `fleet` command, run as a user runs it."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from signal import SIGINT, SIGTERM

import psutil

from fleet.local.ports import free_ports
from support.processes import alive, tethered
from support.waiting import eventually

COMMAND = Path(sys.executable).with_name("fleet")


def environment(extra=None):
    """This process's environment, without the developer's own flags and cluster."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FLEET_", "KUBERNETES_", "RAY_ADDRESS"))}
    return kept | {"KUBECONFIG": os.devnull} | {k: str(v) for k, v in (extra or {}).items()}


def fleet(*arguments, env=None, timeout=240, **options):
    """Run a command to its end. Returns the CompletedProcess, with text for its output."""
    command = tethered(COMMAND, *map(str, arguments))
    return subprocess.run(
        command, env=environment(env), capture_output=True, text=True, timeout=timeout, **options
    )


def refusal(*arguments, **options):
    """Run a command that must print one line and exit 2, and return that line."""
    result = fleet(*arguments, **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    return result.stderr.strip()


class Fleet:
    """`fleet run`, `dev` or `demo` in the background, for the length of a `with` block.

        with Fleet("run", "--runtime", "process", "--runner", "exec", kubeconfig=plane.kubeconfig) as fleet:
            await fleet.ready()

    At the block's end it is stopped, and its output is printed for pytest to show if the test failed.
    """

    def __init__(self, *arguments, kubeconfig=None, env=None, cwd=None):
        """`kubeconfig` is the cluster's; for `fleet dev` it is found from `--dir`."""
        self._arguments = [str(argument) for argument in arguments]
        directory = self._flag("--dir")
        self.kubeconfig = kubeconfig or (directory and Path(cwd or "", directory, "kubeconfig"))
        (self.port,) = free_ports(1)
        own = {"FLEET_LISTEN": f"127.0.0.1:{self.port}", "KUBECONFIG": self.kubeconfig or os.devnull}
        self._env = own | (env or {})
        self._cwd = cwd
        self._seen = set()

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="fleet-test-")
        self._log = Path(self._folder.name, "output")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                tethered(COMMAND, *self._arguments),
                env=environment(self._env),
                cwd=self._cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._seen.add(psutil.Process(self.process.pid))
        return self

    def __exit__(self, *_):
        self.processes()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._output = self.logs()
        self._folder.cleanup()
        print(f"$ fleet {' '.join(self._arguments)}\n{self._output}")

    def logs(self):
        """Standard output and standard error so far."""
        return self._log.read_text(errors="replace") if self._log.exists() else self._output

    def get(self, path):
        """The status and body of /metrics, /healthz or /readyz. The status is 0 while nothing answers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""
        finally:
            connection.close()

    async def until(self, condition, timeout=180):
        """As `eventually`, but fails at once if the command ends."""

        def check():
            self.processes()
            if self.process.poll() is not None:
                raise RuntimeError(f"fleet exited with {self.process.returncode}:\n{self.logs()}")
            return condition()

        return await eventually(check, timeout)

    async def ready(self):
        await self.until(lambda: self.get("/readyz")[0] == 200)

    async def printed(self, text):
        await self.until(lambda: text in self.logs())

    def status(self):
        """What `fleet status -o json` says."""
        namespace = ["--namespace", name] if (name := self._flag("--namespace")) else []
        result = fleet("status", "-o", "json", *namespace, env=self._env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def processes(self):
        """The command and whatever it started that still runs, orphans included."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                if os.getsid(process.pid) == self.process.pid:
                    self._seen.add(process)
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.returncode is None:
                self._seen.update(psutil.Process(self.process.pid).children(recursive=True))
        return alive(self._seen)

    def signal(self, number):
        """Signal the command alone."""
        self.processes()
        self.process.send_signal(number)

    def ctrl_c(self):
        """Signal the command's process group, as a terminal does."""
        self.processes()
        os.killpg(self.process.pid, SIGINT)

    async def wait(self, timeout=180):
        """Wait for the command's end, and return its exit status."""

        def ended():
            self.processes()
            return self.process.poll() is not None

        await eventually(ended, timeout)
        return self.process.returncode

    async def stop(self, number=SIGTERM):
        """Signal the command, wait until nothing of it is left, and return its exit status."""
        self.signal(number)
        status = await self.wait()
        await self.gone()
        return status

    async def gone(self):
        def nothing_left():
            assert self.processes() == []
            return True

        await eventually(nothing_left)

    def _flag(self, name):
        return self._arguments[self._arguments.index(name) + 1] if name in self._arguments else None
