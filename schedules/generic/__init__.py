"""Schedules for any TE definition."""
