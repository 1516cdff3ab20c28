"""Where the installed command starts: it takes charge of Ctrl-C before anything is imported."""

import gc
import signal
import sys
from types import FrameType

_MISTAKE_EXIT_CODE, _INTERRUPTED_EXIT_CODE = 2, 130
_RETRY_S = 0.02


class _CtrlC:
    """Raises KeyboardInterrupt only where it unwinds cleanly, and sees that it is not lost."""

    def __init__(self) -> None:
        self.raised = False
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # not in a background job
            signal.signal(signal.SIGINT, self._interrupt)
            sys.unraisablehook = self._retry_if_lost

    def _interrupt(self, _number: int, frame: FrameType | None) -> None:
        if _is_importing(frame):  # a compiled library that is cut off as it loads may abort
            self._retry()
        else:
            self.raised = True
            raise KeyboardInterrupt

    def _retry_if_lost(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised in a finaliser, or in a callback from C."""
        if lost.exc_type is KeyboardInterrupt:
            self._retry()
        elif not self.raised:
            sys.__unraisablehook__(lost)

    def _retry(self) -> None:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        signal.setitimer(signal.ITIMER_REAL, _RETRY_S)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def launch() -> None:
    ctrl_c = _CtrlC()
    try:
        from service.shadowing import hidden_package

        if obstacle := hidden_package():
            print(f"tillerd: {obstacle}", file=sys.stderr)
            sys.exit(_MISTAKE_EXIT_CODE)
        from service.cli.main import main

        main()
    except BaseException:
        if ctrl_c.raised:  # a library may have made an error of its own out of it
            sys.exit(_INTERRUPTED_EXIT_CODE)
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.freeze()  # or Python's last collections would walk every library's objects
