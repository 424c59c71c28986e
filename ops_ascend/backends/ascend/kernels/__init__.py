"""The Triton kernels, in the subset of the language that both triton-ascend and upstream Triton take.

docs/internals/kernels.md has the rules that they follow. These terms describe a vector core of the 910B:

- A *program* is one instance of a kernel. A launch starts at most one for each core.
- The *Unified Buffer* is the core's local memory, which holds every vector and tile that a kernel works on.
- A *DMA* copies consecutive elements between global memory and the Unified Buffer. Its latency is long, so kernels
  issue several before they use the first.
- The *vector unit* computes on the Unified Buffer. The *scalar unit* runs the control flow and loads single elements.

A vector has LANES elements. A *tile* is (TILE, LANES), with a vector for each of TILE rows or edges. If LANES is 1, a
tile is (TILE,) instead, so that the rows or edges lie along the vector.

Upper-case parameters are compile-time constants, and so is whether a pointer is None. Only a plain `if` statement on
them is resolved at compile time, so such conditions are not merged with others or made expressions. Sizes and keys are
int64 and never specialised, so changing them compiles nothing new. `size * 0` is a zero of the same type as `size`.
"""
