"""`tvmops collect`."""

from argparse import Namespace

from tvmops.bench.bundles.collect import collect
from tvmops.bench.contenders import Contender
from tvmops.bench.profile import profile_tables
from tvmops.cli import CHECK_FAILED, DONE
from tvmops.cli.bench import print_report
from tvmops.cli.models import print_contenders
from tvmops.cli.output import print_table, say
from tvmops.records import user_log


def run(options: Namespace) -> int:
    passed, failures, added, report, models = collect(options.results, options.log)
    if report.layers:
        print_report(report)
    for model in models:
        say(f"{model.name} on {report.device}, target {report.target}, threads={report.threads}\n")
        for table in profile_tables(model.nodes) if model.nodes else ():
            print_table(table)
        print_contenders([Contender(*row) for row in model.contenders], model.declined)
    for name, error in failures:
        say(f"FAILED {name}: {error}")
    say(f"{passed} passed, {len(failures)} failed on {report.device}.")
    if added:
        say(f"Added {added} records to {options.log or user_log().path}")
    return CHECK_FAILED if failures else DONE
