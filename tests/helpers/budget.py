"""The option `--budget`, and the one place that decides which tests the quick budget runs.

The quick budget samples the cases of each test by the rules in `quick_sample`. The rules read only
the tests' names and parameters, so every run takes the same sample.
"""

import math
import zlib
from collections import Counter, defaultdict

import pytest

from helpers.engines import SETUPS, Setup

BUDGETS = {"quick": "a sample of every test", "full": "everything", "rest": "what quick leaves out"}

# Tests that take seconds whatever their input. Each entry is a part of a test's id.
LONG = (
    # They install something, or load a large framework or editor.
    "test_packaging.py",
    "installs_with_pip",
    "the_package_holds_what_it_needs",
    "test_emacs.py",
    "emulator/triton/",
    "what_it_shows[numba.md]",
    "temporaries_stay_on_a_device",
    "what_it_shows[triton.md]",
    "0d_tensors",
    "test_traced_front_ends.py",
    "test_traced_ops.py::test_these_need",
    "inside_the_framework",
    "what_it_shows[frameworks.md]",
    "emulator/numba/",
    "why_goes_from_a_triton_kernel",
    "the_radix_sort_is_right",
    "quitting_at_a_fault_gives",
    "the_prompt_leaves_the_programs_streams_alone",
    "what_it_shows[program-debugging.md]",
    "h5py",
    "test_records.py::test_streams_of_dask",
    "test_records.py::test_zarr",
    "a_package_sizes_the_shared_arrays",
    "test_plugin.py",
    "what_it_shows[testing.md]",
    "test_ci_job.py",
    "test_fast_paths.py::test_a_cuda_call",
    "test_fast_paths.py::test_a_fault_opens",
    # They start commands that each load NVRTC.
    "test_fusion.py::test_cuda_kernels",
    "cuda/test_commands.py::test_objects_link",
    "cuda/test_commands.py::test_a_template",
    "cuda/test_commands.py::test_errors",
    "cuda/test_commands.py::test_ctrl_c",
    "cuda/test_commands.py::test_an_instance",
    "cuda/test_commands.py::test_the_debugger",
    "a_warm_load_needs",
    "test_vscode_client.py",
    # They compile several kernels to native code.
    "test_tiling.py::test_generated_chains",
    "test_pipelining.py::test_generated_chains",
    "test_pipelining.py::test_no_intermediate_array_is_whole",
    "test_channels.py::test_memory_does_not_grow",
    "test_channels.py::test_fused_functions",
    "test_channels.py::test_a_temporary_like_an_argument",
    "test_stage_host_code.py::test_assignments_are_recorded",
    "what_it_shows[channels.md]",
    "test_tiling.py::test_cuda_kernels",
    "test_tiling.py::test_other_code",
    "test_tiling.py::test_pictures_of_several_sizes",
    "test_tiling.py::test_a_reduction",
    "test_tiling.py::test_threads_may_call",
    "test_tiling.py::test_inactive_lanes",
    "test_tiling.py::test_a_wrong_footprint",
    "test_tiling.py::test_a_pitch_with",
    "test_tiling.py::test_windows_",
    "test_clamps.py::test_each_lane",
    # They build a whole program, or start several Pythons.
    "test_fusion.py::test_a_second_process",
    "at_a_fixed_length_of_sve",
    "a_package_runs_only_at_its_length",
    "packages/test_calling.py",
    "depends_on_neither_its_folder",
    "test_building.py::test_nvcc_builds",
    "test_building.py::test_objects_are_cached",
    "test_python_programs.py::test_the_status_after",
    "test_python_programs.py::test_a_signal_is_passed_on[cudart",
    "what_it_shows[cuda-programs.md]",
    "a_librarys_launch_is_folded",
    "opens_no_second_debugger",
    "told_of_a_build",
    "with_no_source_line_says",
    "keeps_its_exception_hook",
    "a_search_path_cannot_name",
    # They run a long page of the manual.
    *(f"what_it_shows[{x}.md]" for x in ("debugging", "running", "streaming", "python-tutorial")),
    *(f"what_it_shows[{x}.md]" for x in ("tutorial", "cuda-tutorial", "profiling", "arrays")),
    *(f"what_it_shows[{x}.md]" for x in ("checking", "language", "linking", "tuning")),
    # They compile a fast version for each of many cases.
    "test_guard.py::test_the_guard_holds",
    "test_guard.py::test_the_fast_version_runs",
    *(f"what_it_shows[{x}.md]" for x in ("README", "memory", "building", "variables", "cuda")),
    *(f"what_it_shows[{x}.md]" for x in ("python-debugging", "targets", "classes")),
    # They wait for a time limit, or start a cluster of their own.
    "tab_gives_up",
    "scheduler_that_does_not_answer",
    "a_local_cluster_listens",
    "killing_a_worker",
    "dask_arrays_are_arguments",
    "test_streaming_cluster.py",
    # They start commands that import another package, or a compiler for an intrinsic.
    "serves_files_that_name_its",
    "cannot_import_a_module_that",
    "imports_the_intrinsic_in_another",
    "find_an_installed_intrinsic",
    "an_edited_lowering",
    "a_target_without_a_lowering",
    "debugger_need_only_the_function",
    "a_fast_version_calls_it",
    "the_checksums_of_plain_python",
    "without_the_intrinsics_package",
    "its_own_lowering_when_built",
    "with_the_best_lowering",
    "a_lowering_that_does_not_compile",
    "agree_on_calls_of_intrinsics",
    "what_it_shows[intrinsics.md]",
    # They start many threads or other programs, or take large inputs.
    "threads_may_make_their_first_calls_at_once",
    "processes_may_fill_the_cache_at_once",
    "test_long_sums_do_not_drift",
    "keeps_neither_arrays_nor_globals_alive",
    "so_does_a_package_in_a_c_program",
    "a_block_may_wait_for_the_one_before_it",
    "gnu_as_takes_the_assembly",
    "the_terms_are_fused_in_runs_of_64",
    "test_bools_add_by_or",
    "the_page_in_a_browser_keeps_source_text",
    "the_picture_in_the_readme_is_current",
    "it_answers_after_a_bomb",
    "an_edit_to_any_file_of_the_compiler",
    "what_it_shows[schedules.md]",
    # They are exhaustive, or huge on purpose.
    "coefficients",
    "test_maths_library.py",
    "the_benchmarks_python_kernels",
    "the_benchmarks_transformer",
    "a_product_fills_half_the_registers",
    "every_f32",
    "every_op_gives",
    "same_bits_through_a_c_compiler",
    "other_compilers",
    "the_long_comparison",
    "use_the_whole_instruction_table",
    "where_functions_are_too_large",
    "where_accesses_are_compact",
    "batches_give_the_results",
    "costs_few_blocks",
    "find_a_flaw",
    "faults/test_growth.py",
    "memory_does_not_grow",
    "test_streaming.py::test_ops",
    "what_is_dropped_is_freed",
    "plainest_of_its_family",
    "million_statements",
    "millions_of_instructions",
    "an_oversized_kernel",
    "a_huge_kernel",
    "test_locales.py",
    "an_endless_kernel_ends",
    "a_relocatable_plugin",
    "a_large_frame",
    "results_and_faults_on_the_shim",
    "history_keeps_within_its_budget",
    "the_walk_through",
    "printing.py::test_the_limit_",
    "prints.py::test_the_limit_",
    "workers_refuse_a_kernel_that_prints",
    "without_16_bit_atomics",
    "orders_cost_fences",
    "round_trips_after_every_pass",
    "pruning_restores",
    "all_named_registers",
    "limited_to_what_pointers_can_name",
    "ptx_needs_nothing_of_a_later_version",
    "host_example_for_cuda",
    "every_operation_is_printed",
    "a_package_has_pools_and_recursion",
    "arm_code_gives_results",
    "falls_back_on_the_ptx",
    "test_ops.py::test_halves_are_added",
)

# Tests whose every case starts interpreters, shells or compilers. Only the first case is quick.
FIRST_CASE_ONLY = (
    "fields_and_whole_records",
    "the_first_of_equal_extremes",
    "rows_are_stored_as_numpy",
    "atomics_on_fields",
    "sized_at_launch_do_not_overlap",
    "names_that_assembly_reserves",
    "each_format_is_written_and_read_back",
    "tests/faults/",
    "test_memory_cap.py",
    "test_containment.py",
    "test_shells.py::test_tab",
    "a_completed_name",
    "test_c_programs.py",
    "test_headers.py",
    "the_same_input_gives_the_same_bytes",
    "each_example_compiles",
    "needs_only_the_c_library",
    "stencils_stream_natively",
    "a_session_in_an_editor",
    "an_example_is_clean",
    "random_commands_give",
    "a_cluster_gives_the_bits",
    "typed_with_tab_and_runs",
    "test_ops.py::test_products",
    "the_ops_are_silent",
    "a_function_draws_no_warning",
    "each_block_is_visited",
    "a_loop_runs_its_rounds",
)

SEEDS_PER_SAMPLE = 64
EXTERNAL_CASES_PER_SAMPLE = 32


def scaled(smallest, *larger):
    """A parameter's values, such as sizes or ranges of seeds, that differ only in their cost."""
    rows = (row if isinstance(row, tuple) else (row,) for row in larger)
    return [smallest, *(pytest.param(*row, marks=pytest.mark.scaled) for row in rows)]


def quick_sample(cases):
    """The cases of one test that the quick budget runs."""
    cases = [x for x in cases if not _matches(x, LONG) and not x.get_closest_marker("scaled")]
    if cases and _matches(cases[0], FIRST_CASE_ONLY):
        return cases[:1]
    cases = _first_seeds(cases)
    external = [case for case in cases if _is_external(case) and _is_drawn(case)]
    return external + _each_value_once([case for case in cases if not _is_external(case)])


def _matches(item, parts):
    return any(part in item.nodeid for part in parts)


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _first_seeds(cases):
    """Of a parameter named `seed`, only the first few values."""
    seeds = list(dict.fromkeys(_parameters(case).get("seed") for case in cases))
    first = seeds[: math.ceil(len(seeds) / SEEDS_PER_SAMPLE)]
    return [case for case in cases if _parameters(case).get("seed") in first]


def _is_external(item):
    """Whether the case's `setup` needs a C compiler, a device or an emulator."""
    setup = _parameters(item).get("setup")
    return isinstance(setup, Setup) and setup not in SETUPS


def _is_drawn(item):
    return zlib.crc32(item.name.encode()) % EXTERNAL_CASES_PER_SAMPLE == 0


def _each_value_once(cases):
    """Of stacked parametrisations, enough combinations for every value of each to occur."""
    if len(cases) < 2:
        return cases
    axes = _axes(cases[0])
    values = {
        case: [(axis, *(id(_parameters(case)[name]) for name in axis)) for axis in axes]
        for case in cases
    }
    cases_with = defaultdict(list)
    for case in cases:
        for value in values[case]:
            cases_with[value].append(case)
    sample, uses = [], Counter()
    for value in sorted(cases_with, key=lambda value: len(cases_with[value])):  # longest axis first
        if not uses[value]:
            sample.append(min(cases_with[value], key=lambda x: sum(uses[v] for v in values[x])))
            uses.update(values[sample[-1]])
    return sample


def _axes(item):
    """The names of the parameters, grouped by the `parametrize` or the fixture that gives them."""
    given = (mark.args[0] for mark in item.iter_markers("parametrize"))
    axes = [tuple(x.replace(",", " ").split() if isinstance(x, str) else x) for x in given]
    return axes + [(name,) for name in _parameters(item) if not any(name in x for x in axes)]


def budget_of(config):
    names_a_test = any("::" in argument for argument in config.args)
    return config.getoption("budget") or ("full" if names_a_test else "quick")


def pytest_addoption(parser):
    choices = "; ".join(f"{name}: {meaning}" for name, meaning in BUDGETS.items())
    default = "quick, or full for FILE::TEST"
    parser.addoption("--budget", choices=list(BUDGETS), help=f"{choices} (default: {default})")


@pytest.hookimpl(tryfirst=True)  # so that -k does not change the sample
def pytest_collection_modifyitems(config, items):
    budget = budget_of(config)
    if budget == "full":
        return
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    quick = {item for cases in tests.values() for item in quick_sample(cases)}
    chosen = quick if budget == "quick" else set(items) - quick
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
