"""Compiles C with BCC: a JSON request on stdin, and each function's instructions on stdout.

The system's Python runs this file on its own, because BCC's bindings belong to that Python, which
may be as old as 3.6. LLVM's memory goes when it exits.
"""

import json
import sys

NO_BCC = 3


def main() -> int:
    request = json.load(sys.stdin)
    try:
        from bcc import BPF
    except (ImportError, OSError):
        return NO_BCC
    try:
        module = BPF(text=request["source"], cflags=request["flags"])
    except Exception as error:  # BCC raises nothing narrower.
        sys.stderr.write(f"{error}\n")
        return 1
    json.dump({name: module.dump_func(name).hex() for name in request["functions"]}, sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(main())
