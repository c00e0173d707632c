"""`atlas-build --tune`: times a package's code on an input that is given as for `atlas-run`."""

from collections.abc import Sequence
from dataclasses import dataclass

import click

from atlasasm.api.options import Options
from atlasasm.compiler.options import CompileOptions, Specialisation
from atlasasm.engines.cpu.engine import NativeEngine
from atlasasm.engines.packages import obstacle_to_running
from atlasasm.engines.tuning.packages import PackageCompiler
from atlasasm.engines.tuning.search import tune
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.launchers import launcher_of
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.printing import HeldOutput
from atlasasm.support.errors import AtlasError
from atlasasm.targets.builtin import BuiltInTarget, Processor
from atlasasm.targets.target import Target

from .. import reporting
from ..options import WarningPolicy
from .inputs import prepare_launch, read_paths
from .options import Assignment, with_declared_names
from .tuning import announce_tuning, report_tuning


def check_tunable(target: Target, processor: Processor, opt: int) -> None:
    if not (isinstance(target, BuiltInTarget) and target.family == "object"):
        raise click.UsageError(f"--tune is for a processor's code, which {target.name} is not")
    if not opt:
        raise click.UsageError("with -O0 there is nothing to tune")
    if obstacle := obstacle_to_running(target, processor.level):
        message = f"--tune must run the code for {processor.level}, but {obstacle}"
        raise AtlasError("UnusableTarget", message)


@dataclass(frozen=True)
class PackageTuner:
    """A `Tuner`. An input on which the kernel faults is an error, as it is for `atlas-run`."""

    processor: Processor
    files: Sequence[str]
    assignments: Sequence[Assignment]
    config: LaunchConfig
    budget: float
    policy: WarningPolicy

    def __call__(
        self, kernel: CheckedKernel, launch: Specialisation, options: CompileOptions
    ) -> dict[str, int]:
        launcher, machine = launcher_of(kernel), Machine(Options().limit)
        assignments = with_declared_names(self.assignments, kernel.image)
        read_paths(self.files, launcher, assignments)  # only to check them
        given = self.config
        config = LaunchConfig(given.grid, launch.block, lanes=given.lanes, shared=given.shared)
        prepared = prepare_launch(launcher, machine, assignments, config, rounding=False).prepared
        reporting.print_diagnostics(self.policy.apply(prepared.binding.warnings))
        if prepared.binding.empty:
            raise ArgumentError("this input starts no lane, so there is nothing to time")
        # Choosing the engine also looks for races on shared memory.
        engine = Options("native", tune=False).engines(kernel).choose(prepared.launch)
        assert isinstance(engine, NativeEngine)
        announce_tuning(self.budget)
        compiler = PackageCompiler(kernel, launch, options, self.processor)
        tuning = tune(compiler, prepared, engine.threads, self.budget)
        if tuning.outcome == "fault":
            launcher.print_output = HeldOutput()
            prepared.run(engine.bind)  # raises it
        report_tuning(tuning, is_for_cache=False)
        return tuning.settings._asdict()
