"""A worker process: reads `[function, arguments, seconds]` a line, and writes a result a line."""

import contextlib
import json
import logging
import resource
import signal
import sys

_MEMORY_BYTES = 4 << 30


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    logging.disable(logging.WARNING)
    from prm_jax.grading import comparison

    # The parser builds its tables on first use, which should not count against an answer.
    comparison.equal(r"\frac{\sqrt{2}}{2} + x", r"(1, 2^{3}]")
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    # The kernel ends a process on SIGPROF, even inside one long integer multiplication. The timer
    # counts CPU time, so a busy machine changes no verdict.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        function, arguments, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            result = getattr(comparison, function)(*arguments)
        except Exception:  # Out of memory or of stack, or a fault in SymPy: undecided.
            result = None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    main()
