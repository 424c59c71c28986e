"""One trial of a sweep, in a process of its own: it leaves nothing behind, and a crash ends only itself."""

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


def _end_with(parent: psutil.Process) -> None:
    """A killed sweep takes its trials with it."""
    with suppress(psutil.NoSuchProcess):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.3)
    os._exit(130)


@cache
def end_with(pid: int) -> None:
    threading.Thread(target=_end_with, args=(psutil.Process(pid),), daemon=True).start()


def _run(settings: dict[str, Any], slots: WorkerSlots, pruner: Pruner, parent: int, outcome: Any) -> None:
    prepare_process()
    end_with(parent)
    try:
        from trainer.run_folder import RunFolder
        from trainer.training.run import resume, train

        # Side by side, their lines would mingle. Each has its log.
        with (
            printed(),
            slots.taken(settings["device"]),
            open(os.devnull, "w") as nowhere,
            redirect_stdout(nowhere if slots.side_by_side else sys.stdout),
        ):
            start, begun = time.perf_counter(), Path(settings["run_dir"], "run.json").exists()
            result = (
                resume(settings["run_dir"], watch=pruner)
                if begun
                else train(to_config(settings), in_a_sweep=True, watch=pruner)
            )
        monitor = settings["eval"]["monitor"] or next(iter(result["valid"]))
        sources, seconds = RunFolder(result["run_dir"]).record()["sources"], time.perf_counter() - start
        outcome.send(
            {"monitor": monitor, "result": result, "seconds": seconds, "sources": sources, "curve": pruner.curve}
        )
    except TrialPruned as stopped:
        outcome.send({"stopped": stopped.args[0], "seconds": time.perf_counter() - start, "curve": pruner.curve})
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if (message := message_for(error)) is None:
            traceback.print_exc()
        outcome.send({"error": message or f"{type(error).__name__}: {error}"})


def run_trial(settings: dict[str, Any], slots: WorkerSlots, pruner: Pruner) -> dict[str, Any]:
    """Its "result" with the "monitor", its metrics when it was "stopped", or its "error". A begun one is resumed."""
    # Trials start from a server that has imported the libraries and touched no device, which saves seconds each.
    method = "forkserver" if sys.platform == "linux" else "spawn"
    multiprocessing.set_start_method(method, force=True)  # a worker of joblib's would pass on a method of its own
    multiprocessing.set_forkserver_preload(["trainer.cli.trial_server"])
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=_run, args=(settings, slots, pruner, os.getpid(), sender))
    process.start()
    sender.close()
    try:
        return dict(receiver.recv())
    except EOFError:
        process.join()
        return {"error": f"its process ended with the code {process.exitcode}"}
    except KeyboardInterrupt:
        process.join(1)  # Ctrl-C reaches the trial too; SIGTERM does not
        process.terminate()
        raise
    finally:
        process.join()
