"""The front end for Python kernels: it translates a function's syntax tree into a `Body`.

Each group of modules imports only the groups below it:

- Entry points: `importing` (a `.py` file), `portable` (an intrinsic's lowering) and `kernels` (one
  function), with `signatures` and `captures` (values from enclosing scopes).
- The tree walk: `inlining`, `statements`, `expressions`, `comprehensions`, `speculation`, `frames`.
- Type inference for variables: `variables` and `debug_values`.
- Lowering of calls: `builtin_calls`, `print_calls` with `formatting`, and `intrinsic_calls` with
  `warp_calls` and `atomic_calls`; `plugin_calls` for the intrinsics of other packages.
- Lowering of subscripts: `named_tuples`, `sequences`, `stores`, `iteration`, `lists`,
  `local_arrays`, `shared_arrays`, `arrays` and `addresses`.
- What reaches a variable or a list's item: `reaching_definitions` and `parts`.
- Lowering of arithmetic: `promotion`, `wide_integers`, `maths`, `dimensions`, `operators`,
  `conversions`, and the run-time support in `prelude` and `library`.
- Foundations: `errors`, `sources`, `records`, `builder`, `intervals`, `values`, `list_groups`,
  `types` and `intrinsics`.
"""
