"""Studies: a manifest expands to runs, and a report is drawn from their folders."""
