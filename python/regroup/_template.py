"""The process from which workers are forked. It has done their imports, and never touches CUDA.

Workers tell it what they import. It then forks a successor that imports the same, and that takes
over only if it can still be forked afterwards. `worker_template.hpp` has the protocol.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import json
import os
import select
import signal
import socket
import struct
import sys
import threading
from typing import NoReturn

from . import _core
from ._worker import Host

_SERVICE_SOCKET = 3
_LIMIT_STATUS = 4
_MOST_SUCCESSORS = 16
_MFD_CLOEXEC = 1
_RECORD = struct.Struct("ii")


def _receive_file(sender: socket.socket) -> int | None:
    files = socket.recv_fds(sender, 1, 1, socket.MSG_DONTWAIT)[1]
    for file in files:
        os.set_inheritable(file, False)
    return files[0] if files else None


def _read_all(file: int) -> bytes:
    with open(file, "rb") as reader:
        return os.pread(reader.fileno(), os.fstat(file).st_size, 0)


def _can_fork() -> bool:
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
            return False
    return threading.active_count() == 1


class Template:
    """Owns the template's sockets and children."""

    def __init__(self) -> None:
        self._service = socket.socket(fileno=_SERVICE_SOCKET)
        self._wishes, self._wish_sender = socket.socketpair(type=socket.SOCK_DGRAM)
        self._signals, self._signal_sender = socket.socketpair()
        for each in (self._service, self._wishes, self._wish_sender, self._signal_sender):
            each.setblocking(False)
        self._environment = dict(os.environ)
        self._torch_threads = 0
        self._reports: dict[int, socket.socket] = {}
        self._wanted: list[str] = []
        self._tried: set[str] = set()
        self._unforkable: set[str] = set()
        self._generation = 0
        self._successor = 0
        # While the successor imports, it has this pipe to name the package that spoils it.
        self._verdict: int | None = None
        self._reported_imports = 0

    def import_all(self, names: list[str]) -> str:
        """Returns the package after whose import this process cannot be forked, if there is one."""
        for name in names:
            if name in sys.modules or name.partition(".")[0] in self._unforkable:
                continue
            with contextlib.suppress(BaseException):
                importlib.import_module(name)
            # A fork would wait for OpenMP's threads, which it does not have.
            if not self._torch_threads and (torch := sys.modules.get("torch")):
                self._torch_threads = torch.get_num_threads()
                torch.set_num_threads(1)
            if not _can_fork():
                return name.partition(".")[0]
        self._tried.update(names)
        gc.freeze()  # Otherwise each worker's collector would copy all pages.
        return ""

    def serve(self) -> NoReturn:
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(self._signal_sender.fileno(), warn_on_full_buffer=False)
        while True:
            serving = not self._successor or self._verdict is not None
            watch = select.poll()
            watch.register(self._signals, select.POLLIN)
            watch.register(self._service, select.POLLIN if serving else 0)
            watch.register(self._wishes, 0 if self._successor else select.POLLIN)
            if self._verdict is not None:
                watch.register(self._verdict, select.POLLIN)
            ready = dict(watch.poll())
            if ready.get(_SERVICE_SOCKET, 0) & select.POLLHUP:
                self._end()
            with contextlib.suppress(BlockingIOError):
                self._attend(ready)

    def _attend(self, ready: dict[int, int]) -> None:
        if self._verdict in ready:
            self._hear_verdict()
        elif self._signals.fileno() in ready:
            self._signals.recv(4096)
            self._reap()
        elif _SERVICE_SOCKET in ready:
            if (report := _receive_file(self._service)) is not None:
                self._fork_worker(socket.socket(fileno=report))
        elif (wish := _receive_file(self._wishes)) is not None:
            path, names = json.loads(_read_all(wish))
            sys.path += [folder for folder in path if folder not in sys.path]
            self._wanted = [
                name for name in names if name not in self._tried and name not in sys.modules
            ]
        if self._wanted and not self._successor and self._generation < _MOST_SUCCESSORS:
            with contextlib.suppress(OSError):
                self._fork_successor()

    def _end(self) -> NoReturn:
        for child in [*self._reports, *([self._successor] if self._verdict is not None else [])]:
            os.kill(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        os._exit(0)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # Until it has been waited for, its id is no other group's.
                with contextlib.suppress(OSError):
                    os.killpg(ended.si_pid, signal.SIGKILL)
                if ended.si_pid == self._successor:
                    self._successor = 0
                elif report := self._reports.pop(ended.si_pid, None):
                    exited = ended.si_code == os.CLD_EXITED
                    self._report_end(report, ended.si_status << (8 if exited else 0))
                # The service reads the status from /proc until it has been reported.
                os.waitpid(ended.si_pid, 0)

    @staticmethod
    def _report_end(report: socket.socket, status: int) -> None:
        with report, contextlib.suppress(OSError):
            report.send(_RECORD.pack(1, status))

    def _fork_successor(self) -> None:
        names, self._wanted = self._wanted, []
        verdict, writer = os.pipe()
        if child := os.fork():
            os.close(writer)
            self._successor, self._verdict, self._last_names = child, verdict, names
            return
        self._become_child()
        os.close(verdict)
        self._generation += 1
        self._signals, self._signal_sender = socket.socketpair()
        self._signal_sender.setblocking(False)
        importlib.invalidate_caches()
        spoiler = self.import_all(names)
        os.write(writer, spoiler.encode() + b"\n")
        os.close(writer)
        if spoiler:
            os._exit(0)
        self.serve()

    def _hear_verdict(self) -> None:
        assert self._verdict is not None
        verdict = _read_pipe(self._verdict)
        self._verdict = None
        if not verdict:  # One of the imports has crashed.
            self._tried.update(self._last_names)
        elif spoiler := verdict.decode().strip():
            self._unforkable.add(spoiler)
            self._wanted = self._last_names

    def _become_child(self) -> None:
        _core.end_with_parent()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for each in (self._signals, self._signal_sender, *self._reports.values()):
            each.close()
        self._reports.clear()

    def _fork_worker(self, report: socket.socket) -> None:
        parent = os.getpid()
        try:
            child = os.fork()
        except OSError:
            self._report_end(report, _LIMIT_STATUS << 8)
            return
        if child:
            self._reports[child] = report
            return
        try:
            self._run_worker(report, parent)
        finally:
            os._exit(2)

    def _run_worker(self, report: socket.socket, parent: int) -> None:
        self._become_child()
        os.setsid()
        self._service.close()
        self._wishes.close()
        link, output, environment = (_receive_file(report) for _ in range(3))
        if link is None or output is None or environment is None:
            os._exit(_LIMIT_STATUS)
        with report:
            report.send(_RECORD.pack(0, os.getpid()))
        for standard in (1, 2):
            os.dup2(output, standard)
        os.close(output)
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        faulthandler.enable(all_threads=False)
        self._take_environment(_read_all(environment))
        if self._torch_threads:
            sys.modules["torch"].set_num_threads(self._torch_threads)
        self._reported_imports = len(sys.modules)
        _core.serve(link, parent, Host(self._report_imports))

    def _take_environment(self, text: bytes) -> None:
        """Keeps what the imports have set, and what the template has set for them."""
        wanted = dict(
            os.fsdecode(entry).split("=", 1) for entry in text.split(b"\0") if b"=" in entry[1:]
        )
        for name in self._environment.keys() - wanted.keys():
            os.environ.pop(name, None)
        os.environ.update(wanted.items() - self._environment.items())

    def _report_imports(self) -> None:
        if len(sys.modules) == self._reported_imports:
            return
        self._reported_imports = len(sys.modules)
        # conda's Python has no `os.memfd_create`. Opening -1 is a ValueError.
        memory = ctypes.CDLL(None).memfd_create(b"regroup-imports", _MFD_CLOEXEC)
        with contextlib.suppress(OSError, ValueError), open(memory, "w") as file:
            json.dump([sys.path, list(sys.modules)], file)
            file.flush()
            socket.send_fds(self._wish_sender, [b"\0"], [file.fileno()])


def _read_pipe(pipe: int) -> bytes:
    with open(pipe, "rb") as reader:
        return reader.readline()


def main(imports: list[str]) -> NoReturn:
    _core.end_with_parent()
    _core.load_worker()
    template = Template()
    # PyTorch then counts GPUs without starting CUDA.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    if spoiler := template.import_all(imports):
        sys.exit(f"no worker can be forked, as importing {spoiler} has started CUDA or a thread")
    # Until now, the output was the first worker's, which shows why the template could not start.
    with open(os.devnull, "w") as nowhere:
        for standard in (1, 2):
            os.dup2(nowhere.fileno(), standard)
    template.serve()
