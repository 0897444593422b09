source:
  types: ["*.extracted"]
window: 7d
run: {agent: claude, model: sonnet}    # it needs no tools
uniform:
  prompt: |
    Write a Markdown digest of the week from {{.window.start}}. Put deadlines first.
    {{range .events}}
    - {{.payload.path | base}}: {{.payload.summary}} {{.payload}}
    {{- end}}
output:
  file: "digests/{{.window.start}}.md"
lifecycle:
  done: "digest.written"
  failed: "digest.failed"
