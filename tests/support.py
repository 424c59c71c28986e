"""What tests need from the machine, and ways to run the product as a user does."""

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest
from torch.utils import backend_registration

from ops_ascend.runtime.dgl_import import import_dgl

ROOT = Path(__file__).parents[1]


def need(present, reason):
    """In CI a missing thing fails; elsewhere it skips."""
    if not present:
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason, allow_module_level=True)


def need_dgl():
    need(importlib.util.find_spec("dgl"), "DGL is not installed")
    return import_dgl()


def need_pyg():
    need(importlib.util.find_spec("torch_geometric"), "PyG is not installed")
    return importlib.import_module("torch_geometric")


def need_simulator():
    need(importlib.util.find_spec("triton"), "Triton is not installed")
    need(hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), "torch is too old to simulate")


def need_data(name):
    folder = Path(os.environ.get("GNN_ASCEND_DATA", "unset"), name)
    need(folder.is_dir(), f"GNN_ASCEND_DATA has no {name}")
    return folder.resolve()


def environment(**extra):
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])), **extra}


def _checked(code, output, succeeds):
    assert (code == 0) == succeeds, output
    assert succeeds or "Traceback" not in output, output
    return output


@functools.cache
def _warm_server():
    server = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("warm_server.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"},  # each child sets it
    )
    atexit.register(server.communicate)
    return server


@contextlib.contextmanager
def started(*args, cwd, output, **extra):
    """`python -m` or `-c`, forked from a process with only the libraries loaded. Gives its id and a `wait`."""
    server, code = _warm_server(), []
    print(
        json.dumps([list(map(str, args)), str(cwd), str(output), environment(**extra)]), file=server.stdin, flush=True
    )
    pid = int(server.stdout.readline())

    def wait(seconds=500):
        if not code and select.select([server.stdout], [], [], seconds)[0]:
            code.append(int(server.stdout.readline()))
        return code[0] if code else None

    print(file=server.stdin, flush=True)
    try:
        yield pid, wait
    finally:
        if wait(0) is None:
            os.kill(pid, signal.SIGKILL)
            wait()


def python(*args, cwd=ROOT, succeeds=True, **extra):
    """Run a command in a process of its own, and return all that it printed."""
    with tempfile.NamedTemporaryFile("r") as output, started(*args, cwd=cwd, output=output.name, **extra) as (_, wait):
        return _checked(wait(), output.read(), succeeds)


def cold_python(*args, cwd=ROOT, succeeds=True, **extra):
    """The same in a new interpreter, for what depends on how the libraries load. That takes seconds more."""
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env=environment(**extra),
        capture_output=True,
        text=True,
        timeout=500,
    )
    return _checked(done.returncode, done.stdout + done.stderr, succeeds)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def torchrun(ranks):
    return (
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )


def until(condition, seconds=120):
    due = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < due, "it did not happen in time"
        time.sleep(0.05)


def same_edges(a, b):
    return (a.num_src, a.num_dst, [x.tolist() for x in a.edges()]) == (
        b.num_src,
        b.num_dst,
        [x.tolist() for x in b.edges()],
    )


def run_examples(page):
    """Run the Python blocks of a page's text in turn, in one namespace, and return how many there are.

    A Python block that starts with `# name.py` is saved as that file instead, in the current folder. So is a YAML block
    that starts with a comment such as `# conf/model/name.yaml`.
    """
    namespace = {}
    python_blocks = 0
    for _, language, block in re.findall(r"^( *)```(\w*)\n(.*?)^\1```", page, re.DOTALL | re.MULTILINE):
        block = textwrap.dedent(block)
        python_blocks += language == "python"
        named = re.match(r"# ([\w/]+\.(?:py|yaml))\n", block)
        if named and language in ("python", "yaml"):
            file = Path(named[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block[named.end() :])  # without the name, since Hydra's `# @package` must come first
            importlib.invalidate_caches()
        elif language == "python":
            exec(block, namespace)
    return python_blocks


def load_checked(source, request):
    """A source's data, as the shipped problem for the request's task loads it."""
    from trainer import Config
    from trainer.config import Train
    from trainer.problems import registry

    problems = {"ranking": registry.RankingProblem, "rating": registry.RatingProblem}
    problem = problems.get(request.task, registry.LinkProblem if request.links else registry.NodeProblem)
    return problem(Config({}, {}, Train())).load(source, request)
