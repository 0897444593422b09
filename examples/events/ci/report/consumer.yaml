source:
  types: [test.triaged]
  filter: .payload.is_bug
uniform:
  prompt: |
    - `{{.payload.test}}`: {{.payload.reason}}
# An effect: it is never run twice for one event. The prompt arrives on standard input.
run: {command: [tee, -a, report.md]}
lifecycle: {done: bug.reported, failed: bug.report.failed}
