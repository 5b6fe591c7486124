"""The tuning log: its format, and the choice of a config from it. Nothing here imports TVM."""

from tvmops.records.log import Log, shipped_logs, user_log
from tvmops.records.lookup import Choice, choose, tuned_threads
from tvmops.records.record import Record

__all__ = ["Choice", "Log", "Record", "choose", "shipped_logs", "tuned_threads", "user_log"]
