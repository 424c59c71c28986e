"""From a run's folder to its model, ready to predict."""

from __future__ import annotations

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.links import Links
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import HistoryModel
from ops_ascend.runtime import devices
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config
from trainer.inference.filters import BlendRecommender, HistoryRecommender
from trainer.inference.nodes import LinkPredictor, NodePredictor
from trainer.inference.predictor import Predictor
from trainer.inference.ranking import Recommender
from trainer.inference.rating import RatingPredictor
from trainer.inference.stored_vectors import StoredVectors
from trainer.parallel.world import World
from trainer.preflight.memory import LOADED_COPIES
from trainer.preflight.readiness import announce, check_kernels
from trainer.storage.run_folder import RunFolder
from trainer.storage.tensor_file import load_tensors, load_weights
from trainer.tasks.nodes.evaluator import NodeEvaluator
from trainer.tasks.nodes.link_evaluator import LinkEvaluator
from trainer.tasks.ranking.evaluator import RankingEvaluator
from trainer.tasks.ranking.in_blocks import BlockEvaluator
from trainer.tasks.rating.evaluator import RatingEvaluator


def load_predictor(folder: RunFolder, config: Config, world: World, built: bool = False) -> Predictor:
    """`built` asks for the model itself, where stored vectors would do."""
    if not folder.weights.exists():
        raise InputError(f"{folder.path} has no {folder.weights.name} yet; finish it with resume={folder.path}")
    announce(config.device, config.backend, world)
    spec, data = ModelSpec.of(config.model), folder.data()
    building = config.seed, world, LOADED_COPIES
    serving = config.backend, config.eval.batch_size
    predictor: Predictor
    with devices.private_random(world.device):
        check_kernels(spec, world, stored=True)
        if folder.vectors.exists() and isinstance(data, Interactions) and not built:
            return Recommender(BlockEvaluator(StoredVectors(folder.vectors, world.device), data, world), *serving)
        if isinstance(data, Links):
            model = LinkEvaluator.build_model(spec, data, *building)
            predictor = LinkPredictor(LinkEvaluator(model, data, world, config.train.on_device), *serving)
        elif isinstance(data, Nodes):
            model = NodeEvaluator.build_model(spec, data, *building)
            predictor = NodePredictor(NodeEvaluator(model, data, world, config.train.on_device), *serving)
        elif isinstance(data, Ratings) and spec.cls.task == "rating":
            rater = RatingEvaluator.build_model(spec, data, *building)
            predictor = RatingPredictor(RatingEvaluator(rater, data, world), *serving)
        else:
            ranker = RankingEvaluator.build_model(spec, data, *building)
            kind = BlendRecommender if getattr(ranker, "reads_histories", False) else Recommender
            kind = HistoryRecommender if isinstance(ranker, HistoryModel) else kind
            predictor = kind(RankingEvaluator(ranker, data, world), *serving)
    load_weights(predictor.model, load_tensors(folder.weights)[0], folder.weights)
    predictor.model.eval()
    return predictor
