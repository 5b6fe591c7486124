"""`tvmops bench`."""

from argparse import Namespace
from importlib.util import find_spec

from tvmops.bench import rivals
from tvmops.bench.benchmark import open_benchmark
from tvmops.bench.results import Report
from tvmops.bench.tables import layer_table, summary_table
from tvmops.cli import DONE
from tvmops.cli.models import bench_model, print_profile, whole_model
from tvmops.cli.options import layers_of, machine_of
from tvmops.cli.output import counting, print_table, say, write_json
from tvmops.errors import InputError, ToolError, install_advice
from tvmops.targets import api_of


def run(options: Namespace) -> int:
    if options.html and not find_spec("matplotlib"):
        raise ToolError(f"--html needs matplotlib. {install_advice('report')}")
    against = [] if [name.lower() for name in options.against or ()] == ["none"] else options.against
    if not options.per_layer and (model := whole_model(options)) and not model.unsupported:
        return print_profile(model, options) if options.profile else bench_model(model, against, options)
    if options.profile:
        raise InputError("--profile needs one whole model that tvmops supports, and no --per-layer")
    layers = layers_of(options)
    settings = {"against": against, "seconds": options.time, "roofline": options.roofline}
    results = []
    with open_benchmark(**machine_of(options) | settings) as benchmark, counting("Timing", len(layers)) as advance:
        for layer in layers:
            results.append(benchmark.measure(layer))
            advance()
    report = benchmark.report(results)
    print_report(report)
    missing = [name for name, library in rivals.LIBRARIES.items() if not library.is_installed]
    if missing and against is None and benchmark.site.device.is_local and not api_of(options.target):
        say(f"To compare with {', '.join(missing)}, install them. {rivals.INSTALL_ADVICE}")
    write_json(options, report.to_dict())
    if options.html:
        from tvmops.bench.page import render_page

        options.html.write_text(render_page(report), "utf-8")
    return DONE


def print_report(report: Report) -> None:
    say(report.title + (". Above 1×, tvmops is the faster.\n" if report.rivals else "\n"))
    print_table(layer_table(report))
    print_table(summary_table(report))
    for note in report.notes():
        say(note)
