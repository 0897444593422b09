"""Self-contained HTML pages. See docs/report.md."""
