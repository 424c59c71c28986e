"""Run one trial of a sweep in a process of its own, so that it leaves no state behind and a crash ends only itself."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
import time
import traceback
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from gnn_ascend.log import printed
from trainer.cli.command import message_for, prepare_process
from trainer.cli.compose import to_config
from trainer.cli.pruning import Pruner, TrialPruned
from trainer.cli.worker_slots import WorkerSlots

_POLL_SECONDS = 0.3


def _wait_and_exit(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(130)  # the code of Ctrl-C. `sys.exit` would end only this thread


@cache  # so that a worker that runs many trials starts only one thread
def exit_when_process_ends(pid: int) -> None:
    """Start a thread that ends this process when the process `pid` ends, so that a killed sweep leaves no trial."""
    threading.Thread(target=_wait_and_exit, args=(psutil.Process(pid),), daemon=True).start()


def _trial_process(settings: dict[str, Any], slots: WorkerSlots, pruner: Pruner, parent_pid: int, sender: Any) -> None:
    """Train the trial, and send the outcome that `run_trial` returns through the pipe `sender`."""
    prepare_process()
    exit_when_process_ends(parent_pid)
    try:
        from trainer.run_folder import RunFolder
        from trainer.training.folds import holds_folds
        from trainer.training.run import resume, train

        with (
            printed(),
            slots.acquire(settings["device"]),
            open(os.devnull, "w") as nowhere,
            # The lines of trials that run side by side would mingle. Each trial still has its train.log.
            redirect_stdout(nowhere if slots.side_by_side else sys.stdout),
        ):
            start = time.perf_counter()
            if Path(settings["run_dir"], "run.json").exists() or holds_folds(settings["run_dir"]):
                result = resume(settings["run_dir"], watch=pruner)
            else:
                result = train(to_config(settings), in_a_sweep=True, watch=pruner)
        monitor = settings["eval"]["monitor"] or next(iter(result["valid"]))  # the default metric comes first
        first_run = result.get("folds", [result])[0]
        sources = RunFolder(first_run["run_dir"]).record()["sources"]
        seconds = time.perf_counter() - start
        sender.send(
            {"monitor": monitor, "result": result, "seconds": seconds, "sources": sources, "curve": pruner.curve}
        )
    except TrialPruned as pruned:
        sender.send({"stopped": pruned.args[0], "seconds": time.perf_counter() - start, "curve": pruner.curve})
    except KeyboardInterrupt:
        pass  # the sweep's own process reports it
    except Exception as error:
        message = message_for(error)
        if message is None:
            traceback.print_exc()
        sender.send({"error": message or f"{type(error).__name__}: {error}"})


def run_trial(settings: dict[str, Any], slots: WorkerSlots, pruner: Pruner) -> dict[str, Any]:
    """Train one trial of a sweep in a child process, and wait for its outcome. A trial that has begun is resumed.

    Args:
        settings: The trial's settings as plain dicts, with its folder under "run_dir".
        slots: How the trial shares the host's devices and cores with other trials.
        pruner: Watches the trial's validations, and may stop the trial early.

    Returns:
        For a finished trial: "result" (what `trainer.train` returns), "monitor" (the validation metric's name),
        "sources" (the data files' digests), "curve" and "seconds". For a pruned trial: "stopped" (its best validation
        metrics), "curve" and "seconds". For a failed trial: only "error", a message.
    """
    # Trials start from a server that has imported the libraries and touched no device, which saves seconds each.
    method = "forkserver" if sys.platform == "linux" else "spawn"
    multiprocessing.set_start_method(method, force=True)  # a worker of joblib's would pass on a method of its own
    multiprocessing.set_forkserver_preload(["trainer.cli.trial_server"])
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=_trial_process, args=(settings, slots, pruner, os.getpid(), sender))
    process.start()
    sender.close()  # only the child holds this end now, so its death raises EOFError below
    try:
        return dict(receiver.recv())
    except EOFError:
        process.join()
        return {"error": f"its process ended with the code {process.exitcode}"}
    except KeyboardInterrupt:
        # Ctrl-C reaches the trial too, which gets a second to stop. SIGTERM does not, so it is passed on.
        process.join(1)
        process.terminate()
        raise
    finally:
        process.join()
