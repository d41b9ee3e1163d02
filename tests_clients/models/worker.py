"""Checks configs in turn, and prints a line of JSON for each.

pointbox run -m tests_clients.models.worker TOOLBOX CONFIG...
"""

import json
import sys
import time
import traceback
from contextlib import redirect_stdout
from importlib import import_module


def main(toolbox, *configs):
    out = sys.stdout
    with redirect_stdout(sys.stderr):
        check = import_module(f".{toolbox.lower()}", __package__).check
        for config in configs:
            start = time.process_time()
            try:
                runs, remark = True, check(config) or ""
            except Exception as error:
                traceback.print_exc()
                runs, remark = False, f"{type(error).__name__}: {error}".splitlines()[0]
            print(f"{config} took {time.process_time() - start:.1f} s")
            print(json.dumps([runs, remark]), file=out, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
