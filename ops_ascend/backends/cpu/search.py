"""Exact top-k inner product search, without a matrix of scores.

Items are stored in *panels*: `PANEL_ITEMS` consecutive items, transposed to (dim, PANEL_ITEMS). One vector
multiply-add then advances the scores of a whole panel by one feature. A score is its bias plus its products, added in
the order of the features, so it has the same bits whichever other queries are asked with it.

Each query keeps its k best in a heap (`score_heap.py`). Most panels never reach it, since none of their scores is above
the query's *threshold*, which is its k-th best score so far. Both kernels take these arguments:

    panels: (panels, dim, lanes) item vectors, and `bias`: (panels * lanes,).
    panel_ids: the `num_panels` panels to search, or None for all.
    exclude_offsets, exclude_items: for each heap, the items that may not enter it.
    scratch: (heaps, 2 * lanes) float32. For each heap, room for one panel's scores, and then its threshold.
    scratch_bits: the same memory as int32, through which scores become keys and back.
    heaps: (heaps, k) keys.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Argument, Body, launch
from ops_ascend.backends.cpu.plan import ceil_div, even_ranges
from ops_ascend.backends.cpu.processor import AVX512, cache_bytes, registers
from ops_ascend.backends.cpu.score_heap import (
    EMPTY_KEY,
    LOWER_HALF,
    SORTABLE_MINUS_INF,
    best_of_heaps,
    offer_scores,
    sortable,
    threshold_bits,
)
from ops_ascend.backends.cpu.vector import at, full, load, put, store, unpack
from ops_ascend.backends.cpu.vector_math import any_above, reduce_lanes
from ops_ascend.backends.top_k import ItemLists
from ops_ascend.runtime.host_memory import empty

BLOCK_QUERIES = 6  # queries whose scores for a panel are in registers together; `_batch_kernel` spells them out
PANEL_ITEMS = 64 if registers() == AVX512 else 16  # so many that the scores of a block fill the registers
CACHED_FLOATS = cache_bytes(2) // 16  # of panels: a quarter of L2, where they stay while a thread's queries pass

# For a single query:
SHARE = 2**21  # the elements of panels that are worth a thread of their own
MAX_FIRST_PANELS = 64  # the most panels that are visited in the order of their upper bounds
MAX_MAGNITUDE = 1e15  # of a query's norm and an item's quantisation step. Below it, no upper bound can overflow


def _batch_kernel(signature: str, lanes: int, cached_floats: int) -> Body:
    """Build the kernel for a batch of queries, which is padded to whole blocks of six. Each query has a heap.

    Threads take ranges of blocks. A block's scores for one panel stay in registers. All of a thread's blocks pass over
    a chunk of panels while it is in the L2 cache, before the next chunk is read.
    """

    def body(packed: int, start: int, stop: int) -> None:
        (
            queries, num_queries, panels, bias, panel_ids, num_panels, dim,
            exclude_offsets, exclude_items, scratch, scratch_bits, heaps, k,
        ) = unpack(packed, signature)  # fmt: skip

        def update_heap(scores: Any, query: int, panel: int) -> None:
            scores_offset = query * 2 * lanes
            threshold_offset = scores_offset + lanes
            if query < num_queries and any_above(scores, load(scratch, threshold_offset, 1)):
                store(scratch, scores_offset, scores)
                offer_scores(
                    scratch_bits, scores_offset, panel * lanes, lanes, query, exclude_offsets, exclude_items, heaps, k
                )
                put(scratch_bits, threshold_offset, threshold_bits(heaps, query, k))

        chunk_panels = max(1, cached_floats // (lanes * max(dim, 1)))
        for chunk_start in range(0, num_panels, chunk_panels):
            for query in range(start * BLOCK_QUERIES, stop * BLOCK_QUERIES, BLOCK_QUERIES):
                for index in range(chunk_start, min(chunk_start + chunk_panels, num_panels)):
                    panel = at(panel_ids, index)
                    scores_0 = scores_1 = scores_2 = scores_3 = scores_4 = scores_5 = load(bias, panel * lanes, lanes)
                    for feature in range(dim):
                        item_values = load(panels, (panel * dim + feature) * lanes, lanes)
                        offset = query * dim + feature
                        scores_0 = scores_0 + item_values * load(queries, offset, 1)
                        scores_1 = scores_1 + item_values * load(queries, offset + dim, 1)
                        scores_2 = scores_2 + item_values * load(queries, offset + 2 * dim, 1)
                        scores_3 = scores_3 + item_values * load(queries, offset + 3 * dim, 1)
                        scores_4 = scores_4 + item_values * load(queries, offset + 4 * dim, 1)
                        scores_5 = scores_5 + item_values * load(queries, offset + 5 * dim, 1)
                    update_heap(scores_0, query, panel)
                    update_heap(scores_1, query + 1, panel)
                    update_heap(scores_2, query + 2, panel)
                    update_heap(scores_3, query + 3, panel)
                    update_heap(scores_4, query + 4, panel)
                    update_heap(scores_5, query + 5, panel)

    return body


def _single_query_kernel(signature: str, lanes: int) -> Body:
    """Build the kernel for one query, which would spend its time reading the panels, and so skips most of them.

    Threads take shards of the panels, and each shard has a heap. One panel's scores stay in registers. A first pass
    over the `QuantisedPanels`, which are a quarter of the size, gives each panel an upper bound on its scores. Exact
    scores are then computed only for panels whose bound is above the threshold.

    `upper_bounds` is (num_panels,) float32 scratch space, and `upper_bound_bits` is the same memory as int32.
    """

    def body(packed: int, start: int, stop: int) -> None:
        (
            query, num_shards, panels, bias, panel_ids, num_panels, dim,
            exclude_offsets, exclude_items, scratch, scratch_bits, heaps, k,
            steps, codes, errors, query_norm, bias_error, upper_bounds, upper_bound_bits,
        ) = unpack(packed, signature)  # fmt: skip

        def visit(shard: int, index: int) -> None:
            """Score a panel exactly if its bound is high enough. Then clear the bound, so that it is visited once."""
            scores_offset = shard * 2 * lanes
            threshold_offset = scores_offset + lanes
            if any_above(load(upper_bounds, index, 1), load(scratch, threshold_offset, 1)):
                panel = at(panel_ids, index)
                scores = load(bias, panel * lanes, lanes)
                for feature in range(dim):
                    scores = scores + load(panels, (panel * dim + feature) * lanes, lanes) * load(query, feature, 1)
                if any_above(scores, load(scratch, threshold_offset, 1)):
                    store(scratch, scores_offset, scores)
                    offer_scores(
                        scratch_bits, scores_offset, panel * lanes, lanes,
                        shard, exclude_offsets, exclude_items, heaps, k,
                    )  # fmt: skip
                    # Panels come out of order, so a score that only ties with the k-th best may have the lower item.
                    # The threshold is therefore two floats below that score. One would not do: below 0 comes -0.
                    threshold = max((at(heaps, shard * k) >> 32) - 2, SORTABLE_MINUS_INF)
                    put(scratch_bits, threshold_offset, sortable(threshold))
            put(upper_bound_bits, index, sortable(SORTABLE_MINUS_INF))

        for shard in range(start, stop):
            indices = range(num_panels * shard // num_shards, num_panels * (shard + 1) // num_shards)
            for index in indices:
                panel = at(panel_ids, index)
                dots = full(steps, 0.0, lanes)
                for feature in range(dim):
                    dots = dots + load(codes, (panel * dim + feature) * lanes, lanes) * load(query, feature, 1)
                bounds = dots * load(steps, panel * lanes, lanes) + load(errors, panel * lanes, lanes) * query_norm
                bounds = bounds + load(bias, panel * lanes, lanes)
                store(upper_bounds, index, reduce_lanes("max", bounds) + bias_error)

            # The panels with the highest bounds come first, which raises the threshold early for the rest.
            for _ in range(min(k, MAX_FIRST_PANELS, len(indices))):
                highest = EMPTY_KEY  # a bound in the upper half, and its index in the lower half
                for index in indices:
                    highest = max(highest, (sortable(at(upper_bound_bits, index)) << 32) | index)
                if highest > EMPTY_KEY:
                    visit(shard, highest & LOWER_HALF)
            for index in indices:
                visit(shard, index)

    return body


class QuantisedPanels:
    """An int8 copy of the item vectors, from which a search bounds scores from above and skips items that cannot win.

    An item's vector x is about `step * codes`. By the Cauchy-Schwarz inequality, a query q scores it at most

        step * (q · codes) + ‖q‖ * error + bias + bias_error

    Args:
        panels: (num_panels, dim, PANEL_ITEMS) float32. A panel is the transposed vectors of consecutive items.
        bias: (num_panels * PANEL_ITEMS,) the items' biases.

    Attributes:
        codes: the int8 values, in the shape of `panels`.
        steps: (num_panels, PANEL_ITEMS) each item's scale.
        errors: (num_panels, PANEL_ITEMS) each item's ‖x - step * codes‖, plus what float32 can lose in the exact or
            the quantised sum.
        bias_error: what float32 can lose of any bias.
        has_finite_bounds: whether all steps are below `MAX_MAGNITUDE` (1e15), so that no bound overflows.
    """

    def __init__(self, panels: Tensor, bias: np.ndarray) -> None:
        dim = panels.shape[1]
        relative_rounding = (dim + 8) * 2.0**-21  # a sum has about `dim` roundings, each of at most 2^-24
        self.steps = panels.abs().amax(1).div_(127).clamp_(min=1e-30)  # (panels, lanes); never 0, as it is a divisor
        self.codes = torch.empty_like(panels, dtype=torch.int8)  # (panels, dim, lanes)
        self.errors = torch.empty_like(self.steps)
        for start in range(0, len(panels), 256):  # in chunks, so that the float64 copies stay small
            chunk = slice(start, start + 256)
            steps = self.steps[chunk].unsqueeze(1)
            self.codes[chunk] = (panels[chunk] / steps).round_()
            exact = panels[chunk].double()
            residuals = exact - self.codes[chunk] * steps.double()
            self.errors[chunk] = residuals.norm(dim=1) + relative_rounding * exact.norm(dim=1)
        largest_bias = float(np.abs(bias[bias > -np.inf]).max(initial=0))
        self.bias_error = relative_rounding * largest_bias + 1e-30
        self.has_finite_bounds = float(self.steps.max()) < MAX_MAGNITUDE


class PanelSearch:
    """The CPU's index for exact top-k search by `query · item + bias`. Call `best` to search. Threads may share one.

    It stores the items in panels: blocks of `PANEL_ITEMS` consecutive items, transposed for SIMD instructions.

    Args:
        items: (num_items, dim) finite float32 vectors.
        bias: (num_items,) finite float32, added to each item's score.
    """

    def __init__(self, items: Tensor, bias: Tensor) -> None:
        num_items, self.dim = items.shape
        num_panels = ceil_div(num_items, PANEL_ITEMS)
        padding = num_panels * PANEL_ITEMS - num_items
        self.panels = empty((num_panels, self.dim, PANEL_ITEMS), torch.float32)
        by_item = self.panels.transpose(1, 2)
        num_full, num_left = divmod(num_items, PANEL_ITEMS)
        by_item[:num_full] = items[: num_items - num_left].unflatten(0, (num_full, PANEL_ITEMS))
        by_item[num_full:] = 0
        by_item[num_full:, :num_left] = items[num_items - num_left :]
        # Adding 0 turns -0 into 0, since their keys would not tie. A bias of -inf keeps the padding out of every heap.
        self.bias = np.pad((bias + 0).numpy(), (0, padding), constant_values=-np.inf)

    @cached_property
    def _quantised(self) -> QuantisedPanels:
        return QuantisedPanels(self.panels, self.bias)

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """Find for each query the k items with the highest `query · item + bias`. Ties go to the lower item id.

        Args:
            queries: (n, dim) finite float32 vectors, with n >= 1.
            k: from 1 to the number of items.
            exclude: for each query, the items that it must not get.
            among: the ids of the only items that any query may get, or None for all.
            batch_size: ignored, since this search holds no scores but each query's k best.

        Returns:
            float32 scores and int64 items, both (n, k) and best first. A query that runs out of items gets -inf and -1.
        """
        host_queries = queries.numpy()
        bias, panel_ids = self._restrict_to(among)
        first_norm = math.hypot(*host_queries[0].tolist())
        if len(host_queries) == 1 and 0 < first_norm < MAX_MAGNITUDE and self._quantised.has_finite_bounds:
            keys = self._search_single_query(host_queries, first_norm, k, exclude, bias, panel_ids)
        else:
            keys = self._search_batch(host_queries, k, exclude, bias, panel_ids)
        scores, items = best_of_heaps(keys, k)
        return torch.from_numpy(scores), torch.from_numpy(items)

    def _restrict_to(self, among: np.ndarray | None) -> tuple[Tensor, Tensor | None]:
        """Return a bias that is -inf outside the items `among`, and the ids of their panels. None stands for all."""
        if among is None:
            return torch.from_numpy(self.bias), None
        bias = np.full_like(self.bias, -np.inf)
        bias[among] = self.bias[among]
        is_needed = np.zeros(len(self.panels), bool)
        is_needed[among // PANEL_ITEMS] = True
        return torch.from_numpy(bias), torch.from_numpy(np.flatnonzero(is_needed))

    def _search_batch(
        self, queries: np.ndarray, k: int, exclude: ItemLists, bias: Tensor, panel_ids: Tensor | None
    ) -> np.ndarray:
        """Return the (num_queries, k) keys of each query's best items, unsorted."""
        num_panels = self.panels.shape[0] if panel_ids is None else panel_ids.shape[0]
        num_blocks = ceil_div(len(queries), BLOCK_QUERIES)
        padded_queries = np.zeros((num_blocks * BLOCK_QUERIES, self.dim), np.float32)
        padded_queries[: len(queries)] = queries
        # Each range reads all panels from memory once, so it gets 16 blocks, unless a thread would idle.
        work = num_blocks * num_panels * PANEL_ITEMS * self.dim
        ranges = even_ranges(num_blocks, work, most=max(min(torch.get_num_threads(), num_blocks), num_blocks // 16))
        heaps = np.full((len(queries), k), EMPTY_KEY)
        launch(
            _batch_kernel, (PANEL_ITEMS, CACHED_FLOATS), ranges,
            torch.from_numpy(padded_queries), len(queries), self.panels, bias, panel_ids, num_panels, self.dim,
            *_heap_arguments(heaps, exclude),
        )  # fmt: skip
        return heaps

    def _search_single_query(
        self, query: np.ndarray, query_norm: float, k: int, exclude: ItemLists, bias: Tensor, panel_ids: Tensor | None
    ) -> np.ndarray:
        """Return the (1, shards * k) keys of each shard's best items for a (1, dim) query, unsorted."""
        num_panels = self.panels.shape[0] if panel_ids is None else panel_ids.shape[0]
        num_shards = max(1, min(torch.get_num_threads(), num_panels * PANEL_ITEMS * self.dim // SHARE))
        range_per_shard = np.arange(num_shards + 1)
        exclude_per_shard = ItemLists(
            range_per_shard * len(exclude.items), np.concatenate([exclude.items] * num_shards)
        )
        query = np.array(query, np.float32, order="C")
        quantised = self._quantised
        upper_bounds = torch.empty(num_panels, dtype=torch.float32, device="cpu")
        heaps = np.full((num_shards, k), EMPTY_KEY)
        launch(
            _single_query_kernel, (PANEL_ITEMS,), range_per_shard,
            torch.from_numpy(query), num_shards, self.panels, bias, panel_ids, num_panels, self.dim,
            *_heap_arguments(heaps, exclude_per_shard),
            quantised.steps, quantised.codes, quantised.errors, query_norm, quantised.bias_error,
            upper_bounds, upper_bounds.view(torch.int32),
        )  # fmt: skip
        return heaps.reshape(1, -1)


def _heap_arguments(heaps: np.ndarray, exclude: ItemLists) -> tuple[Argument, ...]:
    """Return both kernels' arguments from `exclude_offsets` to `k`, with every threshold at -inf."""
    num_heaps, k = heaps.shape
    scratch = np.full((num_heaps, 2 * PANEL_ITEMS), -np.inf, np.float32)
    arrays = (exclude.offsets, exclude.items, scratch, scratch.view(np.int32), heaps)
    return *map(torch.from_numpy, arrays), k
