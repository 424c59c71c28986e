"""The base of models that compute a vector for each node of a graph: class logits, values, or embeddings for links."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.errors import (
    InputError,
    require_at_least,
    require_at_most,
    require_choice,
    require_fraction,
    require_positive,
)
from gnn_ascend.models.core.model import Model
from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.linear import Linear
from gnn_ascend.models.layers.residual import NORMS, ResidualLayer
from ops_ascend import Graph
from ops_ascend.backends.activation import FUSED_WIDTH_STEP

WIDE_FEATURES = 256  # with more features than this, the default input dropout is WIDE_DROPOUT
WIDE_DROPOUT = 0.6
PLAIN_LAYERS = 2  # the default depth without skip connections, which deeper models need
GRAPH_LAYERS = 3  # the default depth with skip connections, for predictions about whole graphs
MAX_LAYERS = 1000
SAMPLED_LAYERS = 3  # the default depth on a graph that is too large to take whole, since each layer multiplies a batch
MAX_FANOUT = 15
SAMPLED_PER_NODE = 256  # under the default fan-outs, at most this many sampled paths lead to a node
# The memory of a training step, in copies of a layer's output, as measured on a CPU.
PLAIN_COPIES = 3  # what a plain layer keeps for the backward pass
RESIDUAL_COPIES = 4  # what a residual layer keeps
RECOMPUTED_COPIES = 2  # of those, what the fused kernels spare on a whole graph
TEMPORARY_COPIES = 3  # what lives only while one layer runs


def default_fanouts(layers: int) -> list[int]:
    """Return how many neighbours to sample in each of that many layers: 15 for two, 6 for three, and fewer beyond."""
    fanout = max(count for count in range(1, MAX_FANOUT + 1) if count**layers <= SAMPLED_PER_NODE)
    return [fanout] * layers


class NodeArguments(NamedTuple):
    """The first arguments of a `NodeModel`'s constructor.

    Attributes:
        num_features: the width of the nodes' features, or 0 if the data has none.
        num_classes: the number of classes or labels; 1 for regression, and 0 for link prediction. For whole graphs it
            is the width of the node vectors that the readout pools.
    """

    num_nodes: int
    num_features: int
    num_classes: int


class NodeModel(Model):
    """The base of models that compute a vector for each node by a stack of graph layers, such as GCN.

    The constructor's first arguments are `NodeArguments`. A subclass fills `layers`, itself or through `stack`.

    A layer maps a graph and its source nodes' features to its destination nodes' features. The last layer's outputs
    are taken as logits, which is right for log-probabilities too.

    `uses` lists what else the class can do:

    - "any target": its outputs are plain, with no log-softmax, so they also serve multi-label targets, regression and
      link prediction.
    - "types": it takes a heterogeneous graph, whose sizes are in `model_data.node_types`.
    - "edge weights": its layers use the weights of a `Weighted` graph.
    - "edge features": on whole graphs, its layers get an `Attributed` graph if the edges have features. Their width is
      `model_data.num_edge_features`.
    - "sparse features": it takes `SparseRows` as input features. With "prefers sparse features" it gets them even
      where mostly empty features are stored dense.
    - "merged nodes": without dropout, a node's vector follows from its features and its incoming messages alone. A CPU
      then trains on whole graphs with one row for all the nodes that are equal.
    - "layerwise": its `forward` only applies the layers in turn, so a large graph can be inferred a layer at a time.
    - "blocks": blocks with all neighbours give what the whole graph does.

    A subclass that overrides a method on which "sparse features", "merged nodes" or "layerwise" depends must list the
    word again.

    Args:
        dim: the width of the hidden layers.
        layers: the number of graph layers, from 1 to 1000. In a config, null means one for each of `fanouts` if those
            are set. Otherwise it means 2, or with `residual` the class's `residual_layers`: 8 in GCN, GAT and
            GraphSAGE, and 3 in GINE and R-GCN. On whole graphs every class gets 3.
        dropout: the share of the hidden values that a training step drops, from 0 to below 1.
        input_dropout: the share of the input features that a training step drops, from 0 to below 1. None is 0.6 if
            nodes have more than 256 features, and otherwise 0.
        objective: "labels" predicts the nodes' target. "links" learns vectors that give an edge's ends a high cosine.
            "graphs" predicts a target for each whole graph, and is the default with `dataset=graphs`.
        link_negatives: with `objective=links`, the number of random negative nodes for each edge, from 1 to 1000.
        link_temperature: with `objective=links`, what the loss divides cosines by; above 0.
        residual: whether each layer's input is added to its output (a skip connection).
        norm: the normalisation after each convolution: "none", "batch" or "layer". With a norm or with `residual`, a
            linear layer comes before the graph layers, and another after them.
        fanouts: how many neighbours to sample for a node in each layer, input layer first, such as [25, 10]. -1 takes
            all of them. None trains on the whole graph. In a config, `auto` takes the whole graph unless that is too
            large for the device, and then samples.

    Attributes:
        residual_layers: the default number of layers with `residual`.
        self_loops: whether the trainer adds a loop on every node to the model's graph.
        inductive: whether the model trains without the validation and test nodes.
        widths: the width of the input, and then that of each layer's output.
        dropouts: the dropout on each layer's input.
    """

    task = "classification"
    num_arguments = len(NodeArguments._fields)
    residual_layers: ClassVar[int] = PLAIN_LAYERS
    self_loops = False
    fanouts: list[int] | None = None
    inductive = False

    @classmethod
    def derived_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that `layers=null` and `fanouts=auto` stand for, given `settings`, the keys under `model`.

        `layers` is the length of `fanouts` if that is set. Otherwise it is 2, or with `residual` the class's
        `residual_layers`, or 3 for whole graphs. `fanouts=auto` becomes None, with `large_graph_fanouts` for a graph
        that turns out to be too large.
        """
        derived: dict[str, Any] = {}
        if settings.get("fanouts") == "auto":
            derived["fanouts"] = None
        if "layers" not in settings:
            return derived
        layers = sampled_layers = settings["layers"]
        if layers is None:
            layers = derived["layers"] = cls._default_layers({**settings, **derived})
            sampled_layers = min(layers, SAMPLED_LAYERS)
        # The settings' types are not checked yet.
        is_open = settings.get("fanouts") == "auto" and settings.get("large_graph_fanouts") is None
        if is_open and isinstance(sampled_layers, int) and 1 <= sampled_layers <= MAX_LAYERS:
            derived["large_graph_fanouts"] = default_fanouts(sampled_layers)
        return derived

    @classmethod
    def _default_layers(cls, settings: Mapping[str, Any]) -> int:
        fanouts = settings.get("fanouts")
        if fanouts is not None:
            return len(fanouts) if isinstance(fanouts, list) else 1  # any other type is refused later
        if not settings.get("residual"):
            return PLAIN_LAYERS
        return GRAPH_LAYERS if settings.get("objective") == "graphs" else cls.residual_layers

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int,
        layers: int,
        dropout: float,
        input_dropout: float | None,
        objective: str = "labels",
        link_negatives: int = 5,
        link_temperature: float = 0.2,
        residual: bool = False,
        norm: str = "none",
        fanouts: list[int] | None = None,
    ) -> None:
        super().__init__()
        if input_dropout is None:
            input_dropout = WIDE_DROPOUT if num_features > WIDE_FEATURES else 0.0
        require_choice("model.norm", norm, NORMS)
        require_choice("model.objective", objective, ("labels", "links", "graphs"))
        require_positive({"model.link_negatives": link_negatives, "model.link_temperature": link_temperature})
        require_at_most(1000, {"model.link_negatives": link_negatives})
        require_at_most(MAX_LAYERS, {"model.layers": layers})
        require_at_least(1, {"model.dim": dim, "model.layers": layers})
        require_fraction({"model.dropout": dropout, "model.input_dropout": input_dropout})
        self.objective = objective
        self.link_negatives = link_negatives
        self.link_temperature = link_temperature
        self.embedding = None if num_features else nn.Embedding(num_nodes, dim)
        input_width = num_features if num_features else dim  # without features, the inputs are learned embeddings
        gives_vectors = objective == "graphs" or not num_classes  # to be pooled, or to be compared for links
        output_width = dim if gives_vectors else num_classes
        self.widths = [input_width] + [dim] * (layers - 1) + [output_width]
        self.dropouts = [input_dropout] + [dropout] * (layers - 1)
        self.layers = nn.ModuleList()
        self._hidden_width = dim
        self._hidden_dropout = dropout
        self._residual = residual
        self._norm = norm
        if fanouts is not None:
            self.set_fanouts(fanouts)

    def stack(self, convolution: Callable[[int, int, bool], nn.Module], entry: bool = True) -> None:
        """Fill `self.layers` with graph convolutions, adding skip connections and norms if the model's settings ask.

        Args:
            convolution: is called as `convolution(input width, output width, is_last)` to make each graph layer.
                `is_last` says whether that layer's outputs are the model's outputs.
            entry: whether residual layers start with a linear projection. Without one, the inputs are `dim` wide.
        """
        if not self._residual and self._norm == "none":
            for index, (inputs, outputs) in enumerate(itertools.pairwise(self.widths)):
                is_last = index == len(self.dropouts) - 1
                self.layers.append(convolution(inputs, outputs, is_last))
            return

        dim = self._hidden_width
        layers = [
            ResidualLayer(convolution(dim, dim, False), dim, self._residual, self._norm, self._hidden_dropout)
            for _ in self.dropouts
        ]
        if self._residual and self.self_loops:  # such a convolution mixes a node with its neighbours
            for layer in layers:
                layer.own = Linear(dim, dim, bias=False)
        if entry:
            layers[0].entry = Linear(self.widths[0], dim)
            layers[0].input_dropout = self.dropouts[0]
        if self.objective != "graphs":  # there the head comes after the readout
            head = Linear(dim, self.widths[-1])
            head.weight.detach().div_(len(layers))  # each layer adds to its input, and first outputs should be small
            layers[-1].head = head
        self.layers.extend(layers)

    def require_layers(self) -> None:
        """Raise InputError if the constructor has left `self.layers` empty, although `forward` applies them."""
        if not self.layers and self.is_layerwise():
            raise InputError(f"{type(self).__name__} must fill self.layers in its constructor")

    def set_fanouts(self, fanouts: list[int] | None) -> None:
        """Set how many neighbours training samples in each layer, where -1 is all. None trains on the whole graph."""
        layers = len(self.dropouts)
        if fanouts is not None and (len(fanouts) != layers or min(fanouts) < -1):
            raise InputError(
                f"model.fanouts must have one count, or -1, for each of the {layers} layers; got {fanouts}"
            )
        self.fanouts = fanouts

    def edge_weights(
        self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None
    ) -> np.ndarray | None:
        """Return the (edges,) weights that the layers and the neighbour sampling use, or None for an unweighted graph.

        Args:
            edges: (edges, 2) the sources and destinations of a whole graph.
            weights: the data's own weights, if it has any.
            types: each edge's type, for a model that uses "types".
        """
        return weights

    def inputs(self, features: Tensor | None, nodes: Tensor) -> Tensor:
        """Return the first layer's (n, width) input: the nodes' features, or learned embeddings if the data has none.

        Args:
            features: (n, num_features) the features of these nodes, or None.
            nodes: (n,) the nodes' indices in the whole graph.
        """
        if self.embedding is None:
            return features  # type: ignore[return-value]
        return self.embedding(nodes)

    def apply_layer(self, index: int, g: Graph, x: Tensor) -> Tensor:
        """Apply one graph layer with its dropout and activation, and return the (num_dst, width) new node features.

        Args:
            index: the layer's position in `self.layers`, from 0.
            g: the graph, or the sampled block, to pass messages over.
            x: (num_src, width) the features of the source nodes of `g`.
        """
        layer = self.layers[index]
        if isinstance(layer, ResidualLayer):
            return layer(g, x)
        x = layer(g, self.apply_dropout(index, x))
        return self.activation(x) if index < len(self.layers) - 1 else x

    def apply_dropout(self, index: int, x: Tensor) -> Tensor:
        """Return the input `x` of the plain layer `index` after its dropout, which applies only in training."""
        return dropout(x, self.dropouts[index]) if self.training else x

    def activation(self, x: Tensor) -> Tensor:
        """Return the nonlinearity of `x` that follows each plain layer but the last."""
        return F.relu(x)

    def forward(self, graphs: list[Graph], x: Tensor) -> Tensor:
        """Apply the graph layers in turn, and return the (nodes, width) outputs of the last graph's destinations.

        Args:
            graphs: one graph for each layer to apply: the whole graph each time, or a sampled batch's blocks.
            x: (num_src, width) the features or embeddings of the first graph's source nodes.
        """
        for index, g in enumerate(graphs):
            x = self.apply_layer(index, g, x)
        return x

    def log_probabilities(self, graphs: list[Graph], x: Tensor) -> Tensor:
        """Return the log-softmax of `forward`, (nodes, classes). A model may override it with a fused form."""
        return self(graphs, x).log_softmax(1)

    @classmethod
    def overrides(cls, base: type, *methods: str) -> bool:
        """Return whether this class overrides any of the named `methods` of its ancestor `base`."""
        return any(getattr(cls, method) is not getattr(base, method) for method in methods)

    def _still_uses(self, ability: str, *methods: str) -> bool:
        """Return whether `uses` lists the ability, and no subclass of the class that lists it overrides `methods`."""
        declaring_class = next(owner for owner in type(self).__mro__ if "uses" in vars(owner))
        return ability in self.uses and not self.overrides(declaring_class, *methods)

    def takes_sparse(self) -> bool:
        """Return whether the model can take its input features as a sparse matrix, `SparseRows`."""
        methods = ("inputs", "forward", "apply_layer")
        first_layer = self.layers[0] if self.layers else None
        is_projected_first = isinstance(first_layer, ResidualLayer) and first_layer.entry is not None
        if is_projected_first and not self.overrides(NodeModel, *methods):
            return True
        return self._still_uses("sparse features", "__init__", *methods)

    def separable_entry(self) -> ResidualLayer | None:
        """Return the first layer if inference may apply its `entry` to the features by itself, and otherwise None."""
        first_layer = self.layers[0]
        if type(first_layer) is not ResidualLayer or first_layer.entry is None:
            return None
        return None if self.overrides(NodeModel, "inputs", "apply_layer") else first_layer

    def merges_equal_nodes(self) -> bool:
        """Return whether nodes with equal features and neighbourhoods get equal vectors, so one may stand for all."""
        is_deterministic = not any(self.dropouts) and not self._hidden_dropout
        return is_deterministic and self._still_uses("merged nodes", "__init__", "inputs", "forward", "apply_layer")

    def is_layerwise(self) -> bool:
        """Return whether inference may compute one layer at a time for all nodes, without calling `forward`."""
        return not self.overrides(NodeModel, "forward") or self._still_uses("layerwise", "forward")

    def _is_residual(self) -> bool:
        return any(isinstance(layer, ResidualLayer) for layer in self.layers)

    def activation_values(self, sizes: list[tuple[int, int]]) -> int:
        """Return about how many floats a training step holds at its peak, for the check of memory before a run.

        Args:
            sizes: a (nodes computed, edges read) pair of counts for each layer, input layer first.
        """
        if self._is_residual():
            widths = [self._hidden_width] * len(sizes)
            kept_copies = RESIDUAL_COPIES
        else:
            widths = self.widths[1:]
            kept_copies = PLAIN_COPIES
        outputs = [nodes * width for (nodes, _), width in zip(sizes, widths, strict=False)]
        return kept_copies * sum(outputs) + TEMPORARY_COPIES * max(outputs)

    def recomputed_values(self, num_nodes: int) -> int:
        """Return how many of the `activation_values` a CPU does not hold, since its fused kernels recompute them."""
        is_fused = self._residual and self._norm == "batch" and self._hidden_width % FUSED_WIDTH_STEP == 0
        if not (is_fused and self._is_residual() and self.fanouts is None):
            return 0
        return RECOMPUTED_COPIES * len(self.layers) * num_nodes * self._hidden_width

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as the link loss's with `objective=labels`."""
        keys = ("inductive",) if self.objective == "links" else ("link_negatives", "link_temperature")
        unused = dict.fromkeys(keys, f"with model.objective={self.objective}")
        if not self._is_residual():
            unused |= dict.fromkeys(("residual", "norm"), "on layers that do not come from `stack`")
        return unused
