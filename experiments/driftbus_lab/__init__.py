"""The experiment launcher: runs, scores and reports on whole fleets."""
