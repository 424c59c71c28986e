"""Plain Triton that both triton-ascend and upstream Triton take. docs/ascend.md has the rules that it follows.

Sizes and keys are int64 and never specialised, so changing them compiles nothing new.
"""
