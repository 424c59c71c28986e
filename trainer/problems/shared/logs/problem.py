"""The base of ranking and rating."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from gnn_ascend.data.building.graphs.node_features import recipe_without_statistics
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.own_events import NO_TIMES
from gnn_ascend.data.source import Request, Source
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.errors import InputError
from gnn_ascend.log import log, printed
from gnn_ascend.models.base import ModelData, NetworkEdges
from gnn_ascend.models.signals.settings import SignalSettings
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.problem import Problem
from trainer.problems.shared.logs.alignment import save_rotation
from trainer.problems.shared.logs.examples import example_rows
from trainer.problems.shared.logs.item_display import item_labels
from trainer.problems.shared.logs.lists import takes_relations
from trainer.problems.shared.logs.training_log import TrainingLog
from trainer.problems.task import Task
from trainer.reporting.report import Report
from trainer.run_folder import RunFolder

if TYPE_CHECKING:  # importing TensorBoard would slow a loaded run's start
    from trainer.reporting.board import TensorBoardWriter


class LogProblem(Problem):
    """The base of the problems on user-item interactions, perhaps with side relations: ranking and rating.

    The keys under `model` that set the signals of a ranking score, such as recency and content, go to the problem, as
    `SignalSettings`, and not to the model's constructor.
    """

    file_keys = ("path", "test_path", "item_table", "relations.*")
    options = SignalSettings

    def prepare(self, data: Interactions, source: Source, request: Request) -> Interactions:
        """Return the interactions unchanged, and flag the settings and side relations that the model will not use.

        Args:
            source: not used.
            request: what the run asked the source for. It collects the unused settings, for a warning.
        """
        request.note_unused(["valid_links", "test_links"], "without model.objective=links")
        if isinstance(data, Network) and request.ignores_relations:
            request.warn_of_unusable_relations(data.relations)
        return data

    def model_data(self, data: Interactions) -> ModelData:
        """Return what a recommender gets beyond its constructor's arguments.

        Returns:
            A `ModelData` with `network`, the side relations such as item-genre pairs; `item_weights`, each item's
            weighted count; and `sequences`, the interactions in order of time. A field is None if the data lacks it,
            and `network` and `sequences` also if the model does not use them.

        Raises:
            InputError: if the model uses sequences and the data has no times.
        """
        model = self.spec.cls
        network = None
        if takes_relations(model) and isinstance(data, Network):
            relations = torch.from_numpy(data.relation_edges()).long()
            starts = [path[0] for path in data.metapaths]
            network = NetworkEdges(data.num_users, len(data.others()), torch.from_numpy(data.train), relations, starts)
        training_log = TrainingLog(data)
        item_weights = torch.from_numpy(training_log.counts()).float() if data.has_column("weights") else None
        if "sequences" not in model.uses:
            return ModelData(network, item_weights)
        if not data.has_column("times"):
            raise InputError(f"{model.__name__} needs a log with a column of times; name it with dataset.time")
        return ModelData(network, item_weights, training_log)

    def needs_second_fit(self, data: Interactions, chosen: dict[str, Any]) -> bool:
        """Return True for a split by time, whose validation pairs are the newest, and so must be trained on too."""
        return data.by_time

    def report(self, task: Task, test: Evaluation, with_slow: bool) -> Report:
        """Return the test report, with notes on the users and items that training never saw, and on untested rows.

        Args:
            test: its `details` have the metrics of the users with and without a training history.
            with_slow: whether to include the baselines that must be trained first.
        """
        report = super().report(task, test, with_slow)
        data = task.data
        unseen = data.cold_start_counts()
        by_history = test.details
        report.details |= {"unseen": unseen, "test_by_history": by_history}
        if data.sessions:
            num_sessions = by_history["with"]["users"]
            report.notes.append(
                f"The metrics are means over the clicks of {num_sessions:,} test sessions, each but a session's first. "
                f"Training never saw {unseen['items']:,} of their items, whose clicks are counted like the others."
            )
            return report
        if unseen["pairs"]:
            report.notes.append(
                f"Training never saw {unseen['users']:,} of the test users and {unseen['items']:,} of the test items, "
                f"in {unseen['pairs']:,} of {len(data.test):,} test pairs. The metrics count them like the others, "
                "with the lists that `recommend` gives. A refit learns them."
            )
        rows = data.test_rows
        if rows:
            report.details["test_rows"] = rows
            treatment = "Repeats count as hits" if data.repeats else "Neither kind is tested"
            report.notes.append(
                f"Of {rows['rows']:,} test rows, {rows['repeats']:,} repeat an earlier pair and {rows['filtered']:,} "
                f"were filtered. {treatment}. Of the others, {rows['unseen_users']:,} are of unseen users "
                f"and {rows['unseen_items']:,} of unseen items."
            )
        if all(group["users"] for group in by_history.values()):
            for name, group in by_history.items():
                recall_and_ndcg = list(group.items())[1:3]  # they follow "users"
                first_metrics = ", ".join(f"{metric} {value:.4f}" for metric, value in recall_and_ndcg)
                report.notes.append(f"The {group['users']:,} test users {name} a history: {first_metrics}")
        return report

    @torch.no_grad()
    def illustrate(self, task: Task, test: Evaluation, board: TensorBoardWriter, epoch: int) -> None:
        """Write the embeddings to TensorBoard with the items' titles, and a table of a few users' recommendations.

        Args:
            task: holds the trained model and its data.
            test: not used.
            epoch: the step at which TensorBoard shows the table.
        """
        evaluator: Any = task.evaluator
        for kind, (ids, vectors) in evaluator.embeddings().items():
            board.embeddings(kind, item_labels(evaluator.catalogue, ids) if kind == "item" else ids, vectors)
        board.table("recommendations", example_rows(evaluator), epoch)

    def refit_fields(self, before: Interactions, warm: bool) -> dict[str, Any]:
        """Return the `Request` fields that make a refit read its tables with the old run's headings and formats."""
        item_recipe = recipe_without_statistics({"columns": before.item_table.get("recipe")})
        return {"schema": before.schema, "recipe": item_recipe}

    def check_refit(self, before: Interactions, data: Interactions) -> None:
        """Raise InputError if a refit's new data lacks the times or weights that the old run trained with.

        If the user turned that column off in the config, it only warns.

        Args:
            before: the data of the old run, which is being trained again on new data (a refit).
            data: the new data.
        """
        dataset = self.config.dataset
        is_turned_off = {
            "times": dataset.get("time") == NO_TIMES,
            "weights": "weight" in dataset and dataset["weight"] is None and not dataset.get("events"),
        }
        for column in ("times", "weights"):
            if before.has_column(column) and not data.has_column(column):
                if not is_turned_off[column]:
                    raise InputError(f"the run was trained with {column}, and the new data has none")
                log.warning(f"the run was measured with {column}, which this refit does without")
        if before.item_table and not data.item_table:
            log.warning("the run was measured with an item table, which this refit does without")
        for role in before.schema.positions:
            old_heading = before.schema.heading(role)
            heading = data.schema.heading(role)
            if old_heading and heading and normalize_heading(old_heading) != normalize_heading(heading):
                log.info(f"The {role} is read from the column {heading!r}, where the run read {old_heading!r}")

    def stored_data_is_whole(self, data: Interactions) -> bool:
        """Return whether a run's stored data suffices to retrain on everything, without reading its files again.

        It does not if a user-item side relation's held-out rows were not stored. Nor does it if the split is by time
        and `dataset.core` or `dataset.min_rating` is set, since that filter saw only the rows before the cut.
        """
        if isinstance(data, Network):
            for name in ("user-item", "item-user"):
                if name in data.relations and name not in data.held_relations:
                    return False
        dataset = self.config.dataset
        has_filter = dataset.get("core", 1) > 1 or dataset.get("min_rating") is not None
        return not (data.by_time and has_filter)

    @torch.no_grad()
    def finish_refit(self, task: Task, old_run: RunFolder, new_run: RunFolder) -> None:
        """Store the rotation that aligns a retrained run's exported vectors with those of the old run.

        All ranks must call it.

        Args:
            task: holds the newly trained model and its data.
            old_run, new_run: the folders of the two runs. The rotation is written to `new_run`.
        """
        factors = task.model.scorer().factors()  # an exchange among ranks, so all of them compute it
        if factors is None or not task.world.is_main:
            return
        if not old_run.weights.exists():
            log.warning(f"{old_run.path} has gone, so this run's vectors cannot be turned to match its")
            return
        with printed(False):
            old_predictor = type(self)(old_run.model_config()).predictor(old_run, World(task.world.device))
        save_rotation(factors[1], task.data.item_ids, old_predictor, old_run, new_run)
