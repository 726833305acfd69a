"""Passes on schedules. isl answers the questions about which iterations touch which elements."""
