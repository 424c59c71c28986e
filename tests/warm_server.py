"""Fork a process for each line of standard input, and print its id and then its exit code.

Importing torch and its like takes most of a short command's time, so that is done once, here.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys

LIBRARIES = "torch", "torch.utils.tensorboard", "sklearn.metrics", "numba", "hydra", "pandas"


def become(args, cwd, output, environment):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for stream, file in enumerate([os.open(os.devnull, os.O_RDONLY), *[os.open(output, os.O_WRONLY | os.O_CREAT)] * 2]):
        os.dup2(file, stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite in the background passes on an ignored one
    if "OMP_NUM_THREADS" in environment:  # torch reads it only when it is imported
        sys.modules["torch"].set_num_threads(int(environment["OMP_NUM_THREADS"]))
    sys.path[:1] = [cwd, *environment["PYTHONPATH"].split(os.pathsep)]
    flag, *sys.argv = args
    if flag == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        exec(sys.argv[0], {"__name__": "__main__"})


if __name__ == "__main__":
    importlib.import_module("shared_work").share_work()
    for name in LIBRARIES:
        importlib.import_module(name)
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()
    while line := sys.stdin.readline():
        if not (child := os.fork()):
            become(*json.loads(line))
            break
        print(child, flush=True)
        sys.stdin.readline()  # the id has been read, so the next line comes alone
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
