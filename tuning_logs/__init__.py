"""The tuning logs that ship with tvmops, one for each measured device."""
